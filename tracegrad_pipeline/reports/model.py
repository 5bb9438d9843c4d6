"""What every format says, worked out once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tracegrad_pipeline.errors import NotFound
from tracegrad_pipeline.model.finding import Door, Finding
from tracegrad_pipeline.model.messages import word
from tracegrad_pipeline.model.options import FailOn
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.model.verdict import (
    NOT_REPLAYED,
    Excerpt,
    Measure,
    ScorePair,
    SessionRow,
    Verification,
    VerificationResult,
)
from tracegrad_pipeline.reports import phrases, tool_tables
from tracegrad_pipeline.reports.phrases import Line
from tracegrad_pipeline.rules.concerns import basis, concerns
from tracegrad_pipeline.rules.fail_on import blind_rules
from tracegrad_pipeline.rules.gate import gate, own_verification
from tracegrad_pipeline.store import optimiser
from tracegrad_pipeline.store.decisions import run_history
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.text import counted, unified_diff

_ORDER = ("regressed", "diverged", "failed", "improved", "unchanged")


def session_url(dashboard_url: str, session_id: str) -> str:
    return f"{dashboard_url}/sessions/{session_id}"


def experiment_url(dashboard_url: str, experiment_id: str, run_number: int) -> str:
    return f"{dashboard_url}/experiments/{experiment_id}?run={run_number}"


def prompt_diff(run: Run, candidate: str | None = None) -> str:
    if run.more:
        return "\n".join(map(prompt_diff, run.files))
    return unified_diff(run.baseline, run.candidate if candidate is None else candidate, run.baseline_name, run.name)


@dataclass(frozen=True)
class Report:
    verification: Verification
    run: Run
    store: Store
    door: Door = "terminal"
    quoting: bool = True
    """Without it, nothing that a session, a tool or an evaluator said is shown."""

    @property
    def result(self) -> VerificationResult:
        return self.verification.result

    @property
    def measure(self) -> Measure | None:
        """The one that decides. None when no evaluator is named."""
        return next(iter(self.result.measures), None)

    def pair(self, row: SessionRow) -> ScorePair | None:
        return row.scores.get(self.measure.name) if self.measure else None

    @cached_property
    def excerpts(self) -> dict[str, Excerpt]:
        return self.store.excerpts(self.verification.id).by_session

    @property
    def change(self) -> tuple[str, str]:
        return "Model" if self.run.model else "Agent version" if self.run.agent_version else "Candidate", self.run.name

    @property
    def evaluation(self) -> str:
        return (
            "none" if self.measure is None else self.measure.name + " (lower is better)" * self.measure.lower_is_better
        )

    @property
    def diff(self) -> str:
        diff = prompt_diff(self.run) if self.run.edits_a_prompt else ""
        if self.quoting or not self.run.baseline_is_recorded:
            return diff
        lines = diff.split("\n")[2:]
        removed = counted(sum(line.startswith("-") for line in lines), "line")
        return "\n".join(
            [f"@@ {removed} of the recorded prompt removed @@", *(line for line in lines if line.startswith("+"))]
        )

    @property
    def url(self) -> str | None:
        """Per-session replays have no page in common."""
        verification, number = self.verification, self.verification.attempt
        return experiment_url(verification.dashboard_url, verification.experiment_id, number) if number else None

    def link(self, session_id: str) -> str:
        return session_url(self.verification.dashboard_url, session_id)

    def _worded(self, found: Finding) -> str:
        return word(found, self.door, self.run.id, quoting=self.quoting)

    @property
    def reason(self) -> str | None:
        if self.verification.failure:
            return self._worded(self.verification.failure)
        # Format 1 kept only the words, which may quote a session.
        return self.result.reason if self.quoting or not self.result.reason else "The full report says why."

    @property
    def verdict(self) -> str:
        result = self.result
        caveats = ["partial: some replays failed"] * (result.status == "partial")
        caveats += ["the cohort got worse"] if result.cohort_got_worse else []
        caveats += [phrases.unseen(result)] if result.unseen_sessions and result.status != "failed" else []
        return f"{result.verdict} ({'; '.join([*caveats, self.basis])})"

    @property
    def basis(self) -> str:
        return basis(self.result.compared_count, self.result.session_count, self.result.unreached_count)

    @property
    def concerns(self) -> list[str]:
        """Every format leads with these."""
        return [f"{each[0].upper()}{each[1:]}." for each in concerns(self.result)]

    def blind(self, rules: Sequence[FailOn]) -> list[str]:
        return [
            f"{rule}: held on the sessions that it could see; {phrases.unseen(self.result)}"
            for rule in blind_rules(rules, self.result)
        ]

    @cached_property
    def gate_shut(self) -> str | None:
        answer = gate(run_history(self.store, self.run), self.run)
        if isinstance(answer, Finding):
            return self.reason or self._worded(answer)
        return None

    @property
    def apply_command(self) -> str | None:
        return (
            f"tracegrad apply --run {self.run.id}" if self.run.edits_a_prompt and self.verification.opens_gate else None
        )

    @property
    def held(self) -> str | None:
        return self.result.noise and phrases.held(self.result.noise, set(self.result.rule_helped_sessions))

    @property
    def tables(self) -> list[tuple[str, list[Line]]]:
        """The paired figures come first, since Kitaru's take each side by itself and can show a gain that is none."""
        result, measure = self.result, self.measure
        scores = phrases.figures(result.paired, measure) if measure else []
        usage = phrases.usage(result) if result.paired.count or not measure else []
        same = result.baseline_count == result.candidate_count == result.paired.count
        same = measure is None or (same and phrases.figures(result) == phrases.figures(result.paired))
        title = "" if same else f"Paired: {counted(result.paired.count, 'comparable session')}"
        tables = [(title, scores), ("Per paired session" if measure else "Per replayed session", usage)]
        if self.run.model:
            costs = [(f"{name} a session", before, after) for name, before, after in usage]
            tables = [(title, scores + sorted(costs, key=lambda line: not line[0].startswith(("Cost", "Model"))))]
        if not same:
            scored = f"{counted(result.baseline_count, 'baseline')}, {counted(result.candidate_count, 'replay')}"
            tables.append((f"All scored, as Kitaru counts: {scored}", phrases.figures(result)))
        return [(title, lines) for title, lines in tables if lines]

    @property
    def counts(self) -> dict[str, int]:
        """Sessions that were never replayed have not failed, and without an evaluator none has diverged by that."""
        counts, result = self.result.counts, self.result
        if never := sum(each.error == NOT_REPLAYED for each in result.replay_failures):
            counts |= {"failed": counts["failed"] - never, "not replayed": never}
        if self.measure is None:
            unscored = result.unscored_count
            return {"not scored": unscored, "diverged": counts["diverged"] - unscored} | {
                name: counts[name] for name in list(counts)[4:]
            }
        return counts

    def assisted(self, name: str) -> str:
        """What to add to one of the counts."""
        count = self.result.assisted_counts.get(name)
        return f" ({count:,} assisted)" if count else ""

    @cached_property
    def assisted_calls(self) -> dict[str, list[str]]:
        """By session. They hold recorded text."""
        calls: dict[str, list[str]] = {}
        for call in self.result.assisted_calls:
            calls.setdefault(call.session_id, []).append(phrases.assisted_call(call))
        return calls

    @property
    def other_measures(self) -> list[tuple[str, str]]:
        """Those with regressions first."""
        others = sorted(self.result.measures[1:], key=lambda measure: -len(measure.regressed_sessions))
        return [(measure.name, phrases.summary(measure)) for measure in others]

    @property
    def remarks(self) -> list[str]:
        notes = list(map(self._worded, self.verification.notices)) or (self.result.notes if self.quoting else [])
        return [*phrases.remarks(self.result, self.door), *notes]

    @property
    def behaviour(self) -> list[tuple[str, str]]:
        return [(each.step, phrases.behaviour_count(each)) for each in self.result.behaviour_changes]

    @property
    def remedies(self) -> str:
        wanted = any(each.stub for each in self.result.remedies)
        examples = self.store.excerpts(self.verification.id).tool_results if wanted else {}
        return "\n\n".join(tool_tables.remedy_table(each, examples.get(each.tool)) for each in self.result.remedies)

    @property
    def retry_advice(self) -> str | None:
        return phrases.retry_advice(self.result, self.door)

    def regressions(self, row: SessionRow) -> list[str]:
        crashed = [self.measure.name] if self.measure and row.outcome == "regressed" and not row.scores else []
        return crashed + [name for name, pair in row.scores.items() if pair.change == "regressed"]

    def label(self, row: SessionRow) -> str | None:
        return row.steadiness and phrases.STEADINESS[row.steadiness]

    def describe(self, row: SessionRow) -> str:
        pair, marks = self.pair(row), [self.label(row), "assisted" if row.rule_helped else None]
        marks += ["under the candidate alone"] * (row.session_id in self.result.confirmed_unseen_sessions)
        marks += [f"after {counted(row.earlier_failures, 'failed replay')}"] if row.earlier_failures else []
        aside = f" ({', '.join(filter(None, marks))})" if any(marks) else ""
        if pair is None:
            crash = "crashes under the candidate alone" if row.steadiness == "steady" else "crashed"
            plainly = row.behaviour or (crash if row.outcome == "regressed" else None)
            detail = row.detail if self.quoting else plainly
            if self.measure is None and row.kind == "NOT_SCORED":
                return row.behaviour or "the same tool calls"
            return ("  ".join(filter(None, [row.kind, detail])) or "the replay failed") + aside
        elsewhere = [name for name in self.regressions(row) if row.scores[name] is not pair]
        others = "".join(
            f" [{name} {phrases.movement(row.scores[name], labels=self.quoting)}]" for name in elsewhere[:3]
        )
        return phrases.movement(pair, labels=self.quoting) + aside + others

    @cached_property
    def rows(self) -> list[SessionRow]:
        """Worst first: what held before what did not, a lost pass before a lower score, then by size."""

        def severity(row: SessionRow) -> tuple[int, bool, int, bool, float, int]:
            pair = self.pair(row)
            flipped = pair is None or pair.baseline.passed != pair.candidate.passed
            rank = 0 if self.regressions(row) else _ORDER.index(row.outcome)
            doubt = list(phrases.STEADINESS).index(row.steadiness) if row.steadiness else 1
            return rank, row.outcome != "regressed", doubt, not flipped, -pair.moved_by if pair else 0, row.number

        return sorted(self.verification.sessions, key=severity)

    @property
    def sections(self) -> dict[str, list[SessionRow]]:
        rows = self.rows
        unscored = [row for row in rows if row.kind == "NOT_SCORED" and self.measure is None]
        diverged = (row for row in rows if row.kind and (self.measure or row.kind != "NOT_SCORED"))
        sections = {
            "Regressions": [row for row in rows if row.outcome == "regressed"],
            "Regressions on other measures": [
                row for row in rows if row.outcome != "regressed" and self.regressions(row)
            ],
            "Divergence": sorted(diverged, key=lambda row: (row.kind != "LIVE_TOOL_CALL", row.kind == "NOT_REACHED")),
            "Replay failures": [row for row in rows if row.outcome == "failed" and row.detail != NOT_REPLAYED],
            "Improvements": [row for row in rows if row.outcome == "improved"],
            "Answers": sorted(unscored, key=lambda row: not row.behaviour),
        }
        return {title: members for title, members in sections.items() if members}


def load_report(store: Store, run_id: str | None) -> Report:
    run = optimiser.stored_run(store, store.choose_run(run_id))
    verification = own_verification(run, store.verifications(run.candidate_hash, Verification))
    if verification is None:
        raise NotFound(f"{run.id} has no finished verification. Run: tracegrad verify --run {run.id}")
    return Report(verification, run, store)
