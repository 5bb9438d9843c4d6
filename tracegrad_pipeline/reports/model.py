"""What every format says, worked out once."""

from dataclasses import dataclass
from functools import cached_property

from tracegrad_pipeline.errors import NotFound
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.model.verdict import (
    Excerpt,
    Measure,
    Paired,
    Score,
    ScorePair,
    SessionRow,
    Verification,
    VerificationResult,
)
from tracegrad_pipeline.rules.cost import dollars
from tracegrad_pipeline.store import optimiser
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.gate import newest_verification
from tracegrad_pipeline.text import counted, one_line, unified_diff

Line = tuple[str, str, str]
_ORDER = ("regressed", "diverged", "failed", "improved", "unchanged")
_STEADINESS = {"steady": "held", "flaky": "flips by itself", "unconfirmed": "unconfirmed"}


def decimal(value: float | None, places: int = 3) -> str:
    return "–" if value is None else f"{value:,.{places}f}"


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def session_url(dashboard_url: str, session_id: str) -> str:
    return f"{dashboard_url}/sessions/{session_id}"


def experiment_run_url(dashboard_url: str, experiment_id: str, number: int) -> str:
    return f"{dashboard_url}/experiments/{experiment_id}?run={number}"


def movement(pair: ScorePair) -> str:
    verdict_moved = pair.baseline.passed != pair.candidate.passed
    close = pair.change != "unchanged" and decimal(pair.baseline.score, 2) == decimal(pair.candidate.score, 2)

    def side(score: Score) -> str:
        shown = one_line(score.value, 30) if score.value is not None else decimal(score.score, 5 if close else 2)
        return f"{shown} {'pass' if score.passed else 'fail'}" if verdict_moved and score.passed is not None else shown

    return f"{side(pair.baseline)} → {side(pair.candidate)}"


def _figures(source: Paired | VerificationResult) -> list[Line]:
    return [
        ("Mean score", decimal(source.baseline_mean_score), decimal(source.candidate_mean_score)),
        ("Pass rate", percent(source.baseline_pass_rate), percent(source.candidate_pass_rate)),
    ]


def _summary(measure: Measure) -> str:
    parts = [f"{len(measure.improved_sessions)} improved, {len(measure.regressed_sessions)} regressed"]
    if measure.relabelled_sessions:
        parts.append(f"{len(measure.relabelled_sessions)} changed value")
    parts += [f"{name.lower()} {before} → {after}" for name, before, after in _figures(measure.paired) if before != "–"]
    direction = " (lower is better)" if measure.lower_is_better else ""
    return f"{', '.join(parts)} over {measure.paired.count}{direction}"


@dataclass(frozen=True)
class Report:
    verification: Verification
    run: Run
    store: Store

    @property
    def result(self) -> VerificationResult:
        return self.verification.result

    @property
    def measure(self) -> Measure:
        return self.result.measures[0]

    @cached_property
    def excerpts(self) -> dict[str, Excerpt]:
        return self.store.excerpts(self.verification.id).by_session

    @property
    def diff(self) -> str:
        return unified_diff(self.run.baseline, self.run.candidate, "baseline", "candidate")

    @property
    def url(self) -> str:
        verification = self.verification
        return experiment_run_url(verification.dashboard_url, verification.experiment_id, verification.attempt)

    def link(self, session_id: str) -> str:
        return session_url(self.verification.dashboard_url, session_id)

    @property
    def headline(self) -> list[Line]:
        return _figures(self.result)

    @property
    def paired(self) -> list[Line]:
        """Empty when the headline figures already cover exactly the paired sessions."""
        result = self.result
        same_sessions = result.baseline_count == result.candidate_count == result.paired.count
        return [] if same_sessions and _figures(result.paired) == self.headline else _figures(result.paired)

    @property
    def usage(self) -> list[Line]:
        before, after = self.result.baseline_usage, self.result.candidate_usage

        def line(name: str, field: str, places: int) -> Line:
            first, second = (
                dollars(value) if field == "cost" or value is None else decimal(value, places)
                for value in (before.model_dump()[field], after.model_dump()[field])
            )
            return name, first, second

        lines = [
            ("Tokens", "tokens", 0),
            ("Cost", "cost", 0),
            ("Tool calls", "tool_calls", 1),
            ("Model seconds", "model_seconds", 2),
        ]
        return [line(*each) for each in lines] if self.result.paired.count else []

    @property
    def other_measures(self) -> list[tuple[str, str]]:
        """Those with regressions first."""
        others = sorted(self.result.measures[1:], key=lambda measure: -len(measure.regressed_sessions))
        return [(measure.name, _summary(measure)) for measure in others]

    @property
    def remarks(self) -> list[str]:
        result, noise = self.result, self.result.noise
        remarks = []
        if noise:
            runs = f"on all {noise.repeats} repeats" if noise.repeats > 1 else "on the one replay"
            remarks.append(
                f"Held {runs}{' while the control stayed put' if noise.control else ''}: "
                f"{len(noise.steady_improved_sessions)} improved, {len(noise.steady_regressed_sessions)} regressed."
            )
            unconfirmed = f" Unconfirmed: {len(noise.unconfirmed_sessions)}." if noise.unconfirmed_sessions else ""
            remarks.append(f"Flip by themselves: {counted(len(noise.flaky_sessions), 'session')}.{unconfirmed}")
        if noise and (control := noise.control):
            remarks.append(
                f"The unchanged prompt moved {control.improved + control.regressed} of {control.compared} "
                f"({control.improved} up, {control.regressed} down)."
            )
        if result.borrowed_calls:
            remarks.append(f"Borrowed: {counted(result.borrowed_calls, 'new tool call')} answered from other sessions.")
        return remarks + result.notes

    def regressions(self, row: SessionRow) -> list[str]:
        return [name for name, pair in row.scores.items() if pair.change == "regressed"]

    def describe(self, row: SessionRow) -> str:
        if not row.scores:
            return f"{row.kind}  {row.detail}" if row.kind else row.detail or ""
        elsewhere = [name for name in self.regressions(row) if name != self.measure.name]
        parts = [movement(row.scores[self.measure.name])]
        parts += [f"({_STEADINESS[row.steadiness]})"] if row.steadiness else []
        return " ".join(parts + [f"[{name} {movement(row.scores[name])}]" for name in elsewhere[:3]])

    @cached_property
    def rows(self) -> list[SessionRow]:
        """Worst first: what held before what flips, a lost pass before a lower score, then by size."""

        def severity(row: SessionRow) -> tuple[int, bool, bool, bool, float, int]:
            pair = row.scores.get(self.measure.name)
            flipped = pair is not None and pair.baseline.passed != pair.candidate.passed
            size = pair.moved_by if pair else 0
            rank = 0 if self.regressions(row) else _ORDER.index(row.outcome)
            return rank, row.outcome != "regressed", row.steadiness == "flaky", not flipped, -size, row.number

        return sorted(self.verification.sessions, key=severity)

    @property
    def sections(self) -> dict[str, list[SessionRow]]:
        rows = self.rows
        sections = {
            "Regressions": [row for row in rows if row.outcome == "regressed"],
            "Regressions on other measures": [
                row for row in rows if row.outcome != "regressed" and self.regressions(row)
            ],
            "Divergence": sorted((row for row in rows if row.kind), key=lambda row: row.kind != "LIVE_TOOL_CALL"),
            "Replay failures": [row for row in rows if row.outcome == "failed"],
            "Improvements": [row for row in rows if row.outcome == "improved"],
        }
        return {title: members for title, members in sections.items() if members}


def load_report(store: Store, run_id: str | None) -> Report:
    run = optimiser.stored_run(store, store.choose_run(run_id))
    verification = newest_verification(store, run, run.candidate_hash, Verification)
    if verification is None:
        raise NotFound(f"{run.id} has no finished verification. Run: tracegrad verify --run {run.id}")
    return Report(verification, run, store)
