"""tracegrad shadow."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from uuid import UUID

import typer

from tracegrad_pipeline.cli import flags
from tracegrad_pipeline.cli.console import Exit, interruptible, open_store, say, warn
from tracegrad_pipeline.errors import TracegradError

if TYPE_CHECKING:
    from tracegrad_pipeline.ports import Observer
    from tracegrad_pipeline.shadow.ports import ShadowBackend
    from tracegrad_pipeline.shadow.report import ShadowReport
    from tracegrad_pipeline.shadow.stop import Stop
    from tracegrad_pipeline.store.folder import Store

_HALT_SECONDS = 5

app = typer.Typer(help="Try a model, agent or template on recent labelled sessions.", no_args_is_help=True)
BatchOption = Annotated[str | None, typer.Option("--batch", metavar="ID", help="The latest batch by default.")]


@contextmanager
def _backend() -> Iterator["ShadowBackend"]:
    from tracegrad_pipeline.kitaru.connection import Connection
    from tracegrad_pipeline.kitaru.shadow import KitaruShadow

    with Connection() as connection:
        yield KitaruShadow(connection)


def _selector(fields: list[str]) -> dict[str, str] | None:
    if fields in ([], ["current"]):
        return None
    if not all("=" in field for field in fields):
        raise typer.BadParameter("give 'current', or FIELD=VALUE such as model=gpt-4o", param_hint="--bucket")
    return dict(field.split("=", 1) for field in fields)


def _templates(template: Path | None, prompt: Path | None, base: str | None) -> dict[str, object]:
    from tracegrad_pipeline.files import read_text
    from tracegrad_pipeline.shadow.batch_plan import named_if_structured
    from tracegrad_pipeline.sources.git import read_at

    if template is None:
        return {}
    baseline = read_at(template, base) if base else prompt and read_text(prompt)
    return {"prompt_template": read_text(template), "baseline_template": baseline, **named_if_structured(template.name)}


def _record_interruption(store: "Store", batch_id: str) -> "Stop":
    from tracegrad_pipeline.shadow.stop import Stop, record_stop

    stop = Stop(reason="interrupted")
    with suppress(TracegradError):  # A full disk must not keep the process alive.
        record_stop(store, batch_id, stop)
    return stop


def _halt(store: "Store", batch_id: str) -> None:
    """Within a few seconds, even if Kitaru hangs."""
    from tracegrad_pipeline.shadow.stop import halt

    stop, told = _record_interruption(store, batch_id), threading.Event()

    def tell() -> None:
        # Whatever goes wrong, the warning below says what it means.
        with suppress(Exception), _backend() as backend:
            if halt(backend, store, batch_id, stop):
                told.set()

    telling = threading.Thread(target=tell, daemon=True)
    telling.start()
    telling.join(_HALT_SECONDS)
    if not told.is_set():
        warn(f"Kitaru could not be told, so up to three replays of {batch_id} that it has queued may still run.")


def _execute(store: "Store", batch_id: str, observer: "Observer", last_words: list[Callable[[], None]]) -> None:
    """The batch counts as running from before Dagster is imported until its last asset is done."""
    from tracegrad_pipeline.cli.progress import off_main_thread
    from tracegrad_pipeline.shadow.progress import taken_up
    from tracegrad_pipeline.shadow.stop import failure, record_stop

    with taken_up(store, batch_id):
        try:
            from tracegrad_pipeline.assets.shadow import batch_execution

            execution = batch_execution(store, batch_id)
            last_words.append(execution.mark_cancelled)
            off_main_thread(lambda: execution.run(observer=observer))
        except KeyboardInterrupt:
            _halt(store, batch_id)
            raise
        except (TracegradError, OSError) as error:
            record_stop(store, batch_id, failure(error))
            raise


@app.command()
def start(
    step: Annotated[str | None, typer.Argument(help="A [steps.NAME] table, or a Kitaru agent's name.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The candidate model.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME[@VERSION]", help="The candidate agent.")] = None,
    template: Annotated[Path | None, typer.Option(metavar="FILE", help="The candidate template.")] = None,
    prompt: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Today's template, to read each session's values with.")
    ] = None,
    base: flags.Base = None,
    mode: Annotated[
        Literal["rendered", "rerender"] | None,
        typer.Option(help="rerender if there is a --template, else rendered."),
    ] = None,
    k: Annotated[
        int | None,
        typer.Option("--k", "-k", metavar="N", min=1, max=100, help="How many sessions; 20 by default."),
    ] = None,
    bucket: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=VALUE",
            help="agent, model, provider, prompt_hash or agent_version. Repeatable. The current bucket by default.",
        ),
    ] = None,
    tools: Annotated[Literal["live", "recorded"] | None, typer.Option(help="live by default.")] = None,
    batch_id: Annotated[
        str | None, typer.Option("--batch", metavar="ID", help="Resume this batch, in place of STEP.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Replay a step's latest labelled sessions. Tools run for real unless --tools recorded."""
    given: dict[str, object] = {
        "step": step,
        "model": model,
        "agent": agent,
        "mode": mode,
        "k": k,
        "tools": tools,
    }
    given["bucket"] = _selector(bucket or [])
    if not (batch_id or step) or (batch_id and (template or any(given.values()))):
        raise typer.BadParameter("give a STEP with its options, or --batch alone")
    if (prompt and base) or ((prompt or base) and not template):
        raise typer.BadParameter("a --template takes its baseline from either --prompt or --base")
    with interruptible("No more samples will start. The same command resumes.") as last_words:
        from tracegrad_pipeline.cli.progress import observing
        from tracegrad_pipeline.shadow import batch_plan
        from tracegrad_pipeline.shadow.storage import load_batch

        store = open_store()
        with observing() as observer, _backend() as backend:
            if batch_id:
                batch = batch_plan.batch_of_partition(backend, store, load_batch(store, batch_id).id, {})
            else:
                request = batch_plan.read_request(store, given | _templates(template, prompt, base))
                batch = batch_plan.open_batch(backend, store, request, observer)
            _execute(store, batch.id, observer, last_words)
    if _print_report(batch.id, as_json).all_failed:
        warn(f"Every sample of {batch.id} failed. The report gives the reason for each.")
        raise typer.Exit(Exit.NOT_COMPLETED)


@app.command(hidden=True)
def job(batch_id: str) -> None:
    """How `serve` runs a batch. It is interrupted when its standard input closes."""

    from tracegrad_pipeline.ports import Silent

    store = open_store()

    def watch() -> None:
        os.read(0, 1)
        _record_interruption(store, batch_id)  # Python drops an interrupt that lands in a finaliser.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    with interruptible(f"{batch_id} starts no more samples. Resume it from its page.") as last_words:
        threading.Thread(target=watch, daemon=True).start()
        try:
            _execute(store, batch_id, Silent(), last_words)
        except TracegradError as error:
            warn(str(error) if batch_id in str(error) else f"{batch_id} stopped. {error}")


def _print_report(batch_id: str | None, as_json: bool) -> "ShadowReport":
    from tracegrad_pipeline.reports.shadow import render
    from tracegrad_pipeline.shadow.marks import read_report

    with _backend() as backend:
        found = read_report(backend, open_store(), batch_id)
    say(found.model_dump_json(indent=2, ensure_ascii=True) if as_json else render(found).rstrip())
    return found


@app.command()
def report(batch_id: BatchOption = None, as_json: flags.Json = False) -> None:
    """Recorded against candidate, with the marks made so far."""
    _print_report(batch_id, as_json)


@app.command()
def mark(
    session_id: Annotated[UUID, typer.Argument(help="A Kitaru session's id; `tracegrad shadow queue` lists them.")],
    outcome: Literal["correct", "partial", "incorrect"],
    whole_run: Annotated[bool, typer.Option("--whole-run", help="Mark the run that encloses this session.")] = False,
) -> None:
    """Mark a production session or a candidate's. The latest mark wins."""
    from tracegrad_pipeline.shadow.marks import mark_session

    with _backend() as backend:
        mark_session(backend, session_id, outcome, whole_run=whole_run)
    say(f"Marked {'the run of ' if whole_run else ''}{session_id} {outcome}.")


@app.command()
def queue(
    batch_id: BatchOption = None,
    step: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Instead, queue this step's newest unlabelled production sessions."),
    ] = None,
    k: Annotated[int, typer.Option("--k", "-k", metavar="N", min=1, max=100, help="How many, with --step.")] = 20,
) -> None:
    """List what awaits a mark."""
    from tracegrad_pipeline.reports.shadow import render_production_queue, render_queue
    from tracegrad_pipeline.shadow.marks import queue_production, read_report

    if step and batch_id:
        raise typer.BadParameter("give --batch or --step, not both")
    with _backend() as backend:
        if step:
            say(render_production_queue(*queue_production(backend, open_store(), step, k)))
        else:
            say(render_queue(read_report(backend, open_store(), batch_id)))
