"""run, verify and cancel."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tracegrad_pipeline.cli.console import (
    AcceptOption,
    Exit,
    JsonOption,
    RunOption,
    edit_numbers,
    interruptible,
    open_store,
    say,
    show_diff,
    warn,
)
from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.text import counted, unified_diff

EvaluationOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The evaluation that decides, if there are several.")
]


class Backend(StrEnum):
    KITARU = "kitaru"


def run(
    candidate: Annotated[Path, typer.Option(metavar="FILE", help="The new system prompt.")],
    prompt: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Today's prompt. Without it, the one that the cohort recorded."),
    ] = None,
    cohort: Annotated[str | None, typer.Option(metavar="NAME[@VERSION]", help="The sessions to replay.")] = None,
    evaluator: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[@VERSION]",
            help="Repeatable; the first decides. By default, the one that scored the cohort.",
        ),
    ] = None,
    evaluation: EvaluationOption = None,
    as_json: JsonOption = False,
) -> None:
    """Propose a candidate prompt. Spends nothing."""
    from tracegrad_pipeline.cli.progress import observing
    from tracegrad_pipeline.jobs import make_run

    files = {"candidate": str(candidate.absolute()), "prompt": prompt and str(prompt.absolute())}
    with observing() as observer:
        made = make_run(
            open_store(),
            files | {"cohort": cohort, "evaluator": evaluator, "evaluation": evaluation},
            observer,
        )
    if as_json:
        return say(json.dumps({"run_id": made.id}))
    show_diff(
        unified_diff(
            made.baseline,
            made.candidate,
            "recorded" if made.in_place else made.prompt_file,
            str(made.candidate_file),
        )
    )
    if made.target is None:
        return say(f"Made {made.id}, with no backend, so nothing gates it. Next: tracegrad apply")
    scorers = ", ".join(each.label for each in made.target.evaluators)
    size = counted(made.target.cohort.size, "session")
    return say(f"Made {made.id}: {made.target.cohort.label}, {size}, scored by {scorers}. Next: tracegrad verify")


def _rules(rules: list[str] | None) -> list[str] | None:
    from tracegrad_pipeline.rules.fail_on import parse_rule

    try:
        return [parse_rule(rule).text for rule in rules] if rules else None
    except InvalidInput as error:
        raise typer.BadParameter(str(error)) from None


def verify(
    run_id: RunOption = None,
    backend: Annotated[Backend, typer.Option(help="Kitaru is the only one.")] = Backend.KITARU,
    as_json: JsonOption = False,
    rerun: Annotated[bool, typer.Option("--rerun", help="Pay for a fresh attempt.")] = False,
    estimate: Annotated[bool, typer.Option("--estimate", help="Print what it would cost, and create nothing.")] = False,
    max_cost: Annotated[
        float | None, typer.Option(metavar="USD", min=0, help="Refuse above it; cancel on passing it.")
    ] = None,
    control: Annotated[bool | None, typer.Option(help="Also replay the unchanged prompt.")] = None,
    repeat: Annotated[int | None, typer.Option(metavar="N", min=1, max=10, help="Replay each session N times.")] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RULE",
            callback=_rules,
            help="Exit 4 on regression, 'regressions>N', 'steady-regressions>N', 'pass-rate-drop>5%', "
            "'mean-drop>X' or 'incomparable>20%'. Repeatable.",
        ),
    ] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Go on when the first ten replays are incomparable.")
    ] = False,
    evaluation: EvaluationOption = None,
    accept: AcceptOption = None,
) -> None:
    """Replay the cohort under the candidate, and report. Resumes; never pays twice."""
    given = {
        "rerun": rerun,
        "estimate": estimate,
        "max_cost": max_cost,
        "control": control,
        "repeat": repeat,
        "fail_on": fail_on or None,
        "keep_going": keep_going,
        "evaluation": evaluation,
        "accept": edit_numbers(accept),
    }
    which = f" --run {run_id}" if run_id else ""
    advice = f"Any replays go on in Kitaru.\nTo resume: the same command. To stop them: tracegrad cancel{which}"
    with interruptible(advice) as last_words:
        from tracegrad_pipeline.cli.progress import observing, off_main_thread
        from tracegrad_pipeline.jobs import ready_verification

        store = open_store()
        with observing() as observer:
            execution = ready_verification(store, store.choose_run(run_id), given, observer)
            last_words.append(execution.mark_cancelled)
            done = off_main_thread(lambda: execution.run(observer))

    from tracegrad_pipeline.reports import formats, terminal
    from tracegrad_pipeline.reports.model import Report
    from tracegrad_pipeline.rules.fail_on import tripped_rules

    if estimate:
        expected = done.output_for_node("validated_cohort").estimate
        return say(expected.model_dump_json(indent=2) if as_json else terminal.render_estimate(expected).rstrip())
    proposal = done.output_for_node("proposal")
    report = Report(done.output_for_node("verification"), proposal.run, store)
    print(formats.render(report, formats.Format.JSON if as_json else formats.Format.TEXT), end="", flush=True)
    tripped = tripped_rules(proposal.options.fail_on, report.result)
    for rule in tripped:
        warn(f"--fail-on {rule}")
    if tripped:
        raise typer.Exit(Exit.RULE_TRIPPED)
    if report.result.status != "completed":
        raise typer.Exit(Exit.NOT_COMPLETED)
    return None


def cancel(run_id: RunOption = None) -> None:
    """Cancel the replays that are running for a run."""
    from tracegrad_pipeline.kitaru.backend import KitaruBackend
    from tracegrad_pipeline.kitaru.connection import Connection
    from tracegrad_pipeline.store.optimiser import stored_run
    from tracegrad_pipeline.verify.cancelling import cancel_replays

    store = open_store()
    chosen = stored_run(store, store.choose_run(run_id))
    with Connection() as connection:
        cancelled = cancel_replays(KitaruBackend(connection), store, chosen)
    if not cancelled:
        return say(f"Nothing is running for {chosen.id}.")
    return say(
        f"Cancelled experiment run {', '.join(cancelled)}. To try again: tracegrad verify --run {chosen.id} --rerun"
    )
