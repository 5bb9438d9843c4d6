"""run, verify and cancel."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracegrad_pipeline.cli import flags
from tracegrad_pipeline.cli.console import Exit, edit_numbers, interruptible, open_store, say, show_diff, warn
from tracegrad_pipeline.text import counted

if TYPE_CHECKING:
    from tracegrad_pipeline.jobs import Jobs, VerifiedChange
    from tracegrad_pipeline.model.options import Options
    from tracegrad_pipeline.model.run import Run


class Backend(StrEnum):
    KITARU = "kitaru"


def _changes(given: Mapping[str, object]) -> list["Options"]:
    """A command's parameters are named as the options are."""
    from tracegrad_pipeline.store.settings import parse_changes

    def plain(value: object) -> object:
        if isinstance(value, list):
            return list(map(plain, value)) or None
        return str(value.absolute()) if isinstance(value, Path) else value

    return parse_changes(
        {name: plain(value) for name, value in given.items() if name not in ("run_id", "as_json", "backend")}
    )


@contextmanager
def _jobs() -> Iterator["Jobs"]:
    from tracegrad_pipeline.cli.progress import observing
    from tracegrad_pipeline.jobs import Jobs
    from tracegrad_pipeline.kitaru.backend import KitaruBackend
    from tracegrad_pipeline.kitaru.connection import Connection

    with observing() as observer, Connection() as connection:
        yield Jobs(KitaruBackend(connection), open_store(), observer)


def _announce(made: "Run", *, alone: bool) -> None:
    from tracegrad_pipeline.reports.model import prompt_diff

    if made.edits_a_prompt:
        show_diff(prompt_diff(made))
    which = "" if alone else f" --run {made.id}"
    if made.target is None:
        return say(f"Made {made.id}, with no backend, so nothing gates it. Next: tracegrad apply{which}")
    scorers = ", ".join(each.label for each in made.target.evaluators) or "no evaluator"
    size = counted(made.target.cohort.size, "session")
    return say(
        f"Made {made.id}: {made.target.cohort.label}, {size}, scored by {scorers}. Next: tracegrad verify{which}"
    )


def run(
    candidate: flags.Candidate = None,
    prompt: flags.Prompt = None,
    base: flags.Base = None,
    model: flags.Model = None,
    agent_version: flags.AgentVersion = None,
    cohort: flags.Cohort = None,
    agent: flags.Agent = None,
    last: flags.Last = None,
    since: flags.Since = None,
    tag: flags.Tag = None,
    evaluator: flags.Evaluator = None,
    evaluation: flags.Evaluation = None,
    as_json: flags.Json = False,
) -> None:
    """Propose a change: a prompt edit, a model or an agent version. Spends nothing."""
    changes = _changes(locals())
    if not changes[0].names_a_change:
        raise typer.BadParameter("give --candidate, --base, --model or --agent-version")
    with _jobs() as jobs:
        runs = jobs.make_runs(changes)
    if as_json:
        return say(json.dumps({"run_id": runs[-1].id} | ({"run_ids": [each.id for each in runs]} if runs[1:] else {})))
    for made in runs:
        _announce(made, alone=len(runs) == 1)
    return None


def _conclude(answers: Sequence["VerifiedChange"], *, as_json: bool) -> None:
    from tracegrad_pipeline.reports import formats, ranking
    from tracegrad_pipeline.reports.model import Report
    from tracegrad_pipeline.rules.fail_on import tripped_rules

    reports, codes = [Report(each.verification, each.proposal.run, open_store()) for each in answers], [0]
    if len(reports) == 1:
        print(formats.render(reports[0], formats.Format.JSON if as_json else formats.Format.TEXT), end="", flush=True)
    elif as_json:
        say(ranking.rank(reports).model_dump_json(indent=2, ensure_ascii=True))
    else:
        say(
            "\n".join(
                [
                    *(formats.render(each, formats.Format.TEXT) for each in reports),
                    ranking.render(ranking.rank(reports)),
                ]
            )
        )
    for answer, report in zip(answers, reports, strict=True):
        rules = answer.proposal.options.rules
        tripped = tripped_rules(rules, report.result)
        for line in [*tripped, *report.blind(rules)]:
            warn(f"{f'{report.run.id}: ' if reports[1:] else ''}--fail-on {line}")
        codes.append(Exit.RULE_TRIPPED if tripped else Exit.NOT_COMPLETED * (report.result.status != "completed"))
    raise typer.Exit(max(codes))


def _interrupt(jobs: "Jobs", run_id: str | None) -> None:
    cancelled = False
    try:
        cancelled = jobs.interrupt()
    finally:
        which = f" --run {run_id}" if run_id else ""
        going_on = f"Any replays go on in Kitaru. To stop them: tracegrad cancel{which}"
        warn("What was pending is cancelled, since nothing would hold it to --max-cost." if cancelled else going_on)


def verify(
    candidate: flags.Candidate = None,
    prompt: flags.Prompt = None,
    base: flags.Base = None,
    model: flags.Model = None,
    agent_version: flags.AgentVersion = None,
    cohort: flags.Cohort = None,
    agent: flags.Agent = None,
    last: flags.Last = None,
    since: flags.Since = None,
    tag: flags.Tag = None,
    evaluator: flags.Evaluator = None,
    evaluation: flags.Evaluation = None,
    run_id: flags.Run = None,
    fail_on: flags.FailOn = None,
    fail_fast: Annotated[bool | None, typer.Option(help="Stop buying once a --fail-on rule is sure to trip.")] = None,
    confirm: Annotated[
        bool | None, typer.Option(help="Replay the sessions that moved, to tell noise from effect.")
    ] = None,
    control: Annotated[bool | None, typer.Option(help="Also replay the unchanged agent on every session.")] = None,
    repeat: Annotated[int | None, typer.Option(metavar="N", min=1, max=10, help="Replay each session N times.")] = None,
    retry: Annotated[bool | None, typer.Option(help="Replay only the sessions that failed or can be mended.")] = None,
    rerun: Annotated[bool, typer.Option("--rerun", help="Pay for a fresh attempt.")] = False,
    per_session: Annotated[
        bool | None, typer.Option(help="Answer each session's tools from its own recording.")
    ] = None,
    literal: Annotated[bool | None, typer.Option(help="Send a {name} that the candidate adds as it stands.")] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Print what it would cost, and spend nothing.")] = False,
    max_cost: Annotated[
        float | None, typer.Option(metavar="USD", min=0, help="Refuse above it; cancel on passing it.")
    ] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Go on when the first ten replays are incomparable.")
    ] = False,
    accept: flags.Accept = None,
    backend: Annotated[Backend, typer.Option(help="Kitaru is the only one.")] = Backend.KITARU,
    as_json: flags.Json = False,
) -> None:
    """Replay recorded sessions under a change, and report. Resumes; never pays twice."""
    given = locals() | {"accept": edit_numbers(accept)}
    with interruptible("To resume: the same command.") as last_words:
        from tracegrad_pipeline.cli.progress import off_main_thread

        changes = _changes(given)

        def work() -> list["VerifiedChange"]:
            with _jobs() as jobs:
                last_words.append(lambda: _interrupt(jobs, run_id))
                if not estimate:
                    return jobs.verify(run_id, changes)
                expected = jobs.estimate(run_id, changes)
            from tracegrad_pipeline.reports.terminal import render_estimate

            say(expected.model_dump_json(indent=2) if as_json else render_estimate(expected).rstrip())
            return []

        answers = off_main_thread(work)
    if answers:
        _conclude(answers, as_json=as_json)


def cancel(run_id: flags.Run = None) -> None:
    """Cancel the replays that are running for a run."""
    from tracegrad_pipeline.model.finding import finding
    from tracegrad_pipeline.store.optimiser import stored_run
    from tracegrad_pipeline.verify.replays.cancel import cancel_replays

    with _jobs() as jobs:
        chosen = stored_run(jobs.store, jobs.store.choose_run(run_id))
        runs, replays = cancel_replays(jobs.backend, chosen, finding("cancelled", fix={"rerun": True}))
    if not (runs or replays):
        return say(f"Nothing is running for {chosen.id}.")
    what = " and ".join(
        [f"experiment run {', '.join(runs)}"] * bool(runs) + [counted(replays, "replay")] * bool(replays)
    )
    return say(f"Cancelled {what}. To buy what is missing: tracegrad verify --run {chosen.id} --retry")
