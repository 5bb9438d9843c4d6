"""apply, reject, revert and check. They work offline, from the store alone."""

from pathlib import Path
from typing import Annotated

import typer

from tracegrad_pipeline.cli import flags
from tracegrad_pipeline.cli.console import (
    edit_numbers,
    open_store,
    say,
    show_diff,
    warn,
)
from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.text import printable


def _agreed(question: str) -> bool:
    try:
        return typer.confirm(printable(question), err=True)
    except typer.Abort as abort:
        if isinstance(abort.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        return False


def apply(
    run_id: flags.Run = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Pass the gate. This is recorded.")] = False,
    accept: flags.Accept = None,
) -> None:
    """Write the candidate over the prompt, if that exact text was verified."""
    from tracegrad_pipeline.reports import terminal
    from tracegrad_pipeline.reports.model import Report, prompt_diff
    from tracegrad_pipeline.store import apply as gated
    from tracegrad_pipeline.store.decisions import receipt_path
    from tracegrad_pipeline.store.latest import run_to_decide

    accepted, store = edit_numbers(accept), open_store()
    planned = gated.plan_application(store, run_to_decide(store, run_id), accepted, force=force)
    run = planned.run
    if planned.done_already:
        return say(f"{run.id} is already applied, so nothing was written. To undo it: tracegrad revert --run {run.id}")
    show_diff(prompt_diff(run, planned.text))
    if planned.verification:
        say(terminal.render(Report(planned.verification, run, store), with_next_step=False))
    if planned.forced:
        warn("The gate is shut for this text. Passing it with --force will be recorded.")
    elif not planned.gated:
        warn("No backend is configured, so this text has not been verified.")
    receipt = ", ".join(str(receipt_path(Path(each.prompt_file))) for each in run.files)
    if not yes and not _agreed(f"Write {receipt if run.in_place else run.prompt_file}?"):
        raise Refusal("Not applied. Answer y, or pass --yes.")
    gated.apply(store, planned)
    if not run.in_place:
        say(f"Wrote {run.prompt_file}. To undo: tracegrad revert --run {run.id}")
    for each in run.files if run.in_place else ():
        say(f"{each.prompt_file} was edited in place, so it already holds the text.")
    if planned.gated:
        say(f"Wrote {receipt}. Commit {'them with the prompts' if run.more else 'it with the prompt'}.")
    return None


def reject(
    run_id: flags.Run = None, undo: Annotated[bool, typer.Option("--undo", help="Take a rejection back.")] = False
) -> None:
    """Record that a candidate's text will not be applied, through any run."""
    from tracegrad_pipeline.store import apply as gated
    from tracegrad_pipeline.store.latest import run_to_decide

    store = open_store()
    chosen = run_to_decide(store, run_id)
    gated.reject(store, chosen, undo=undo)
    say(f"The text of {chosen} is no longer rejected." if undo else f"Rejected {chosen}.")


def revert(
    run_id: Annotated[str | None, typer.Option("--run", metavar="ID", help="The run applied last by default.")] = None,
) -> None:
    """Put back the prompt and the receipt as they were before apply."""
    from tracegrad_pipeline.store import apply as gated

    store = open_store()
    run = gated.revert(store, store.choose_run(run_id) if run_id else gated.last_applied(store))
    if run.in_place:
        say(f"Withdrew the receipt of {run.id}. {run.prompt_file} was edited in place, so restore it with git.")
    else:
        say(f"Reverted {run.prompt_file} to what it was before {run.id}.")


def check(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...")],
    not_a_prompt: Annotated[
        bool, typer.Option("--not-a-prompt", help="First note in the receipt that the changed strings are no prompts.")
    ] = False,
) -> None:
    """Exit 0 only if each file's exact text has been verified."""
    from tracegrad_pipeline.store import file_check

    store, problems = open_store(), []
    for file in files:
        try:
            if not_a_prompt:
                file_check.accept_other_strings(store, file)
            say(f"{file} is verified: {file_check.check(store, file)}.")
        except Refusal as refusal:
            problems.append(str(refusal))
    if problems:
        raise Refusal("\n".join(problems))
