"""Runs over time, candidates ranked, and sessions that keep regressing."""

from collections import defaultdict
from datetime import datetime

from tracegrad_pipeline.model.verdict import Paired, Status, VerificationSummary
from tracegrad_pipeline.records import Record
from tracegrad_pipeline.reports.model import session_url
from tracegrad_pipeline.reports.terminal import RULE, aligned
from tracegrad_pipeline.store.decisions import load_decisions
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record
from tracegrad_pipeline.text import decimal, listing, percent, printable, with_assisted

_SHOWN = 10


class _Numbered(Record):
    session_id: str
    number: int


class _Verified(VerificationSummary):
    sessions: list[_Numbered]


class Offence(Record):
    session_id: str
    number: int
    url: str


class RunFigures(Record):
    read_by: str
    status: Status
    cohort: str
    measure: str
    comparable_with: str
    """Equal for runs on one cohort version that were scored alike."""
    candidate_prompt_hash: str
    counts: dict[str, int]
    assisted_counts: dict[str, int]
    paired: Paired
    regressed: list[Offence]


class RunTrend(Record):
    run_id: str
    change: str | None
    """The file, the model or the agent version."""
    created: datetime | None
    decision: str | None
    figures: RunFigures | None


class RepeatOffender(Offence):
    runs: list[str]


class Trends(Record):
    runs: list[RunTrend]
    rankings: list[list[str]]
    """Run ids, best first, for each cohort that several candidates were verified on."""
    repeat_offenders: list[RepeatOffender]


def _figures(verified: _Verified) -> RunFigures:
    result, regressed = verified.result, set(verified.result.regressed_sessions)
    measure = result.measures[0].name if result.measures else ""
    return RunFigures(
        read_by=verified.run_id,
        status=result.status,
        cohort=verified.target.cohort.label,
        measure=measure,
        comparable_with=f"{verified.target.grading}/{measure}",
        candidate_prompt_hash=result.candidate_prompt_hash,
        counts=result.counts,
        assisted_counts=result.assisted_counts,
        paired=result.paired,
        regressed=[
            Offence(
                session_id=row.session_id,
                number=row.number,
                url=session_url(verified.dashboard_url, row.session_id),
            )
            for row in verified.sessions
            if row.session_id in regressed
        ],
    )


def _run_trends(store: Store) -> list[RunTrend]:
    newest: dict[tuple[str, str, str], tuple[datetime, RunFigures]] = {}
    for path in (store.folder / "verification").glob(f"{'?' * 12}-{'?' * 16}.json"):
        if verified := read_record(path, _Verified):
            key = (
                verified.result.candidate_prompt_hash,
                verified.result.baseline_prompt_hash,
                verified.target.grading,
            )
            if key not in newest or newest[key][0] < verified.attempted_at:
                newest[key] = (verified.attempted_at, _figures(verified))
    trends = []
    for run_id in store.run_ids():
        run = store.run(run_id)
        found = newest.get((run.candidate_hash, run.baseline_hash, run.target.grading)) if run and run.target else None
        trends.append(
            RunTrend(
                run_id=run_id,
                change=run.name if run else None,
                created=run.created if run else None,
                decision=load_decisions(store, run_id).latest,
                figures=found[1] if run and found and run.accepts_reading(found[1].read_by, found[1].measure) else None,
            )
        )
    return trends


def load_trends(store: Store) -> Trends:
    runs = _run_trends(store)
    # One entry a candidate text, so that running the same text twice neither ranks nor counts twice.
    groups: defaultdict[str, dict[str, tuple[str, RunFigures]]] = defaultdict(dict)
    for run in runs:
        if run.figures and run.figures.status != "failed":
            groups[run.figures.comparable_with][run.figures.candidate_prompt_hash] = (run.run_id, run.figures)
    offences: defaultdict[Offence, dict[str, str]] = defaultdict(dict)
    for group in groups.values():
        for text, (run_id, figures) in group.items():
            for offence in figures.regressed:
                offences[offence][text] = run_id

    def standing(entry: tuple[str, RunFigures]) -> tuple[int, int, int]:
        counts = entry[1].counts
        return counts["regressed"] - counts["improved"], counts["regressed"], -entry[1].paired.count

    return Trends(
        runs=runs,
        rankings=[
            [run_id for run_id, _ in sorted(group.values(), key=standing)]
            for group in groups.values()
            if len(group) > 1
        ],
        repeat_offenders=[
            RepeatOffender(**offence.model_dump(), runs=list(under.values()))
            for offence, under in sorted(offences.items(), key=lambda item: (-len(item[1]), item[0].number))
            if len(under) > 1
        ],
    )


def _cells(figures: RunFigures | None) -> list[str]:
    if figures is None:
        return ["unverified", *[""] * 6]
    paired, counts = figures.paired, figures.counts
    return [
        figures.status,
        figures.cohort,
        *(with_assisted(counts[move], "", figures.assisted_counts[move]) for move in ("improved", "regressed")),
        str(counts["diverged"] + counts["failed"]),
        f"{decimal(paired.baseline_mean_score)} → {decimal(paired.candidate_mean_score)}",
        f"{percent(paired.baseline_pass_rate)} → {percent(paired.candidate_pass_rate)}",
    ]


def render(trends: Trends) -> str:
    if not trends.runs:
        return "No runs yet. Make one: tracegrad verify --candidate FILE --base GIT_REF\n"
    header = [
        "Run",
        "Change",
        "Made",
        "Decision",
        "Status",
        "Cohort",
        "Improved",
        "Regressed",
        "Incomparable",
        "Paired mean",
        "Paired pass rate",
    ]
    rows = [
        [
            run.run_id,
            run.change or "",
            f"{run.created:%Y-%m-%d}" if run.created else "",
            run.decision or "–",
            *_cells(run.figures),
        ]
        for run in trends.runs
    ]
    lines = ["tracegrad trends", RULE, *aligned([header, *rows])]
    figures = {run.run_id: run.figures for run in trends.runs if run.figures}
    names = {run.run_id: run.change for run in trends.runs}
    for ranking in trends.rankings:
        best = figures[ranking[0]]
        lines += ["", f"Candidates on {best.cohort} by {best.measure}, ranked by improved less regressed"]
        for place, run_id in enumerate(ranking[:_SHOWN], 1):
            counts, paired = figures[run_id].counts, figures[run_id].paired.count
            lines.append(
                f"{place:>2}. {run_id}  +{counts['improved']} −{counts['regressed']} of {paired} paired  "
                f"{names[run_id]}"
            )
    if trends.repeat_offenders:
        lines += ["", "Sessions that regress again and again"]
        lines += [
            f"#{each.number:<5} under {len(each.runs)} candidates (latest: {listing(each.runs[-3:])})   {each.url}"
            for each in trends.repeat_offenders[:_SHOWN]
        ]
    return printable("\n".join(lines)) + "\n"
