"""Walking a step's production sessions from the newest, and stopping as soon as enough is known."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.session import Evaluation, Trace, whole_prompt
from tracegrad_pipeline.shadow.buckets import Bucket, bucket_of, matches, only_match
from tracegrad_pipeline.shadow.grader import Grader
from tracegrad_pipeline.shadow.labels import Label, ProductionSession, accuracy, label
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.prompt_families import PromptFamilies
from tracegrad_pipeline.shadow.request import DEFAULT_K, Selector
from tracegrad_pipeline.shadow.templates import variables
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import Settings
from tracegrad_pipeline.text import prompt_hash
from tracegrad_pipeline.verify.traces import Traces

# A bucket is known only from a session's nodes, so listing buckets reads this many sessions and no more.
RECENT = 200
# A label needs no nodes, so it is looked for among this many more.
_OLDER = 800
_PAGE = 40
Labelled = tuple[ProductionSession, Label | None]


class NoLabels(InvalidInput):
    def __init__(self, step: str, bucket: Bucket, others: Sequence[Bucket]) -> None:
        lines = "".join(f"\n  {other}" for other in others[:5])
        super().__init__(
            f"No production session is labelled in the bucket {bucket}. "
            f"Mark some first: tracegrad shadow queue --step {step}"
            + (lines and f"\nOr select a bucket that has labels:{lines}")
        )


@dataclass
class BucketSummary:
    bucket: Bucket
    sessions: int = 0
    labels: list[float] = field(default_factory=list)

    @property
    def accuracy(self) -> float | None:
        return accuracy(self.labels)


class StepHistory:
    def __init__(self, backend: ShadowBackend, store: Store, settings: Settings, name: str) -> None:
        self._backend, self._store, self._name = backend, store, name
        self.agent = settings.step(name).agent or name
        self.agent_id = backend.agent_id(self.agent)
        self.grader = Grader(backend, settings, name, store.root)
        self._versions = backend.version_numbers(self.agent_id)
        file = self.grader.step.template
        self.template = read_text(store.root / file) if file and (store.root / file).exists() else None
        self._families = PromptFamilies(self.template)

    def newest_first(self) -> Iterator[Labelled]:
        marks = self._backend.production_marks()
        for page in self._backend.production(self.agent_id, self.grader.step.session_name):
            stored: defaultdict[str, list[Evaluation]] = defaultdict(list)
            if self.grader.evaluators:
                for evaluation in self._backend.stored_evaluations([each.session.id for each in page]):
                    stored[evaluation.session_id].append(evaluation)
            for execution in page:
                session = execution.session.id
                failed = not execution.opaque_output and self.grader.recorded_fails(
                    execution.output, variables(execution), stored[session]
                )
                yield (
                    execution,
                    label(
                        marks.sessions.get(session),
                        check_failed=failed,
                        run_mark=marks.of_run(execution.run_id),
                    ),
                )

    def _with_buckets(self, sessions: Sequence[Labelled]) -> list[tuple[ProductionSession, Label | None, Bucket]]:
        reader = Traces(self._backend, self._store)
        traces = reader.read([execution.session for execution, _ in sessions], with_prompts=True)
        read = [
            (execution, found, trace) for execution, found in sessions if (trace := traces.get(execution.session.id))
        ]
        texts = {
            trace.session_id: whole_prompt(reader.prompt(recorded))
            for execution, _, trace in read
            if execution.template is None and trace.root_calls and (recorded := trace.root_calls[0].prompt_hash)
        }
        # A page at a time, so that the newest sessions get the same bucket however many are read.
        for start in range(0, len(read), _PAGE):
            page = (trace.session_id for _, _, trace in read[start : start + _PAGE])
            self._families.learn([texts[session] for session in page if session in texts])

        def bucket(execution: ProductionSession, trace: Trace) -> Bucket:
            if execution.template is None:
                template = self._families.hash_of(texts.get(trace.session_id, ""))
            else:
                template = prompt_hash(execution.template)
            return bucket_of(trace, self.agent, self._versions.get(trace.agent_version_id or ""), template)

        return [(execution, found, bucket(execution, trace)) for execution, found, trace in read]

    def recent_buckets(self) -> list[BucketSummary]:
        """The current one first. If no recent session has a label, some older ones that have are counted too."""
        sessions = self.newest_first()
        counted = list(islice(sessions, RECENT))
        if not any(found for _, found in counted):
            counted += islice((each for each in islice(sessions, _OLDER) if each[1]), DEFAULT_K)
        summaries: dict[Bucket, BucketSummary] = {}
        for _, found, bucket in self._with_buckets(counted):
            summary = summaries.setdefault(bucket, BucketSummary(bucket))
            summary.sessions += 1
            summary.labels += [found.value] if found else []
        return list(summaries.values())

    def sample(self, selector: Selector | None, k: int) -> tuple[Bucket, list[tuple[ProductionSession, Label]]]:
        sessions = self.newest_first()
        recent = list(islice(sessions, RECENT if selector else _PAGE))
        seen = dict.fromkeys(bucket for _, _, bucket in self._with_buckets(recent))
        if not seen:
            raise InvalidInput(f"Step '{self._name}' has no production session yet. Record some first.")
        selector = selector or Selector(**next(iter(seen)).selector)
        labelled = (each for each in chain(recent, sessions) if each[1])
        samples: list[tuple[ProductionSession, Label]] = []
        with_labels: dict[Bucket, None] = {}
        while len(samples) < k and (some := list(islice(labelled, k - len(samples)))):
            for execution, found, bucket in self._with_buckets(some):
                seen[bucket] = with_labels[bucket] = None
                samples += [(execution, found)] if found and matches(bucket, selector) else []
        bucket = only_match(seen, selector)
        if not samples:
            raise NoLabels(self._name, bucket, list(with_labels))
        return bucket, samples
