"""A run: one change, and what it is tried on."""

from datetime import datetime

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.model.catalog import Target
from tracegrad_pipeline.model.change import Change, Edit, Text, composed
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.text import prompt_hash


class Run(StoredRecord):
    id: str
    created: datetime
    prompt_file: str
    """Empty, like both texts, when the change is a model or an agent version."""
    candidate_file: str | None
    """None for an optimiser's run, whose candidate is built from edits."""
    baseline: str
    candidate: str
    target: Target | None
    """None when no backend was configured."""
    evaluation: str | None = None
    base: str | None = None
    """The git ref that the baseline was read from."""
    model: str | None = None
    agent_version_id: str | None = None
    agent_version: str | None = None
    """NAME@VERSION."""
    edits: list[Edit] | None = None
    """The strings that differ, in a file that holds more than a prompt."""
    applied_edits: list[Edit] = []
    """What has been applied to the file since the cohort was recorded, from each version that it recorded."""
    kept: list[Text] = []
    """The baseline's strings that hold one which changes, or are a recorded prompt by themselves."""
    prompt_strings: list[str] = []
    """Hashes of the candidate's strings that are part of a prompt, in a file that holds more."""
    joins: dict[str, str] = {}
    """The separator of each of the file's lists that is read as one string."""
    more: list["Run"] = []
    """The other files of a change to several. Their applied edits and kept strings are in this run's own."""
    beside: dict[str, str] = {}
    """The agent's other prompt files whose applied edits are sent too, each with the hash in its receipt."""
    recorded_prompt: str | None = None
    """The hash of the prompt that stands in for a baseline which nobody named."""
    from_run_config: bool = False
    selection: dict[str, object] = {}
    """Which of an agent's newest sessions its cohort was frozen from."""
    settings: dict[str, object] | None = None
    """The sessions and evaluators that tracegrad.toml named when it was made."""

    @property
    def in_place(self) -> bool:
        return self.prompt_file == self.candidate_file

    @property
    def edits_a_prompt(self) -> bool:
        return self.model is None and self.agent_version_id is None

    @property
    def baseline_is_recorded(self) -> bool:
        return self.in_place and self.base is None

    @property
    def name(self) -> str:
        """What is tried, for people."""
        files = ", ".join(each.candidate_file or f"edits to {each.prompt_file}" for each in self.files)
        return self.model or self.agent_version or files

    @property
    def files(self) -> list["Run"]:
        """Each as a run by itself."""
        return [self.model_copy(update={"more": []}), *self.more] if self.more else [self]

    @property
    def baseline_name(self) -> str:
        if self.baseline_is_recorded:
            return "recorded"
        return f"{self.prompt_file} at {self.base}" if self.base else self.prompt_file

    @property
    def baseline_hash(self) -> str:
        return prompt_hash("\0".join(each.baseline for each in self.files))

    @property
    def candidate_hash(self) -> str:
        """No file can hold NUL, so a model, a version or several files never share a prompt's hash, or its gate."""
        texts = "\0".join(each.candidate for each in self.files)
        return prompt_hash(texts if self.edits_a_prompt else f"\0{self.model}\0{self.agent_version_id}")

    @property
    def own_edits(self) -> list[Edit]:
        if self.more:
            return list({edit.before.pieces: edit for each in self.files for edit in each.own_edits}.values())
        if self.edits is not None or not self.edits_a_prompt:
            return self.edits or []
        before, after = (Text.of_file(self.prompt_file, text) for text in (self.baseline, self.candidate))
        return [Edit(before=before, after=after)]

    @property
    def baseline_change(self) -> Change:
        return Change(edits=composed(self.applied_edits, []), kept=self.kept)

    @property
    def change(self) -> Change:
        """All that the candidate's replays differ in from the recording."""
        edits = composed(self.applied_edits, self.own_edits)
        return Change(edits=edits, kept=self.kept, model=self.model, agent_version_id=self.agent_version_id)

    def accepts_reading(self, by_run: str, measure: str) -> bool:
        """Runs of one text share a verification, unless this one asks another evaluation to decide."""
        return by_run == self.id or self.evaluation in (None, measure, measure.rpartition("/")[2])


def verification_prefix(candidate_hash: str) -> str:
    """Ids start with the candidate's hash, so the gate finds its files without opening any others."""
    return candidate_hash.removeprefix("sha256:")[:12] + "-"


def verification_id(run: Run, fingerprint: str, first_pass_id: str) -> str:
    return verification_prefix(run.candidate_hash) + digest([fingerprint, run.baseline_hash, first_pass_id], 16)


def require_a_change(baseline: str, candidate: str) -> None:
    if not candidate.strip():
        raise Refusal("The candidate is empty. Write the new system prompt into it.")
    if candidate.strip() == baseline.strip():
        raise Refusal("The candidate equals the baseline, outer white space aside, so there is nothing to verify.")
