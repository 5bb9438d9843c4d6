"""report and trends. They work offline, from the store alone."""

from pathlib import Path
from typing import Annotated

import typer

from tracegrad_pipeline.cli import flags
from tracegrad_pipeline.cli.console import (
    open_store,
    say,
    warn,
)
from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.reports.formats import ENDINGS, Format, render


def report(
    run_id: flags.Run = None,
    format_: Annotated[
        Format | None, typer.Option("--format", help="By default, from --output's ending, or text.")
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Standard output by default.")] = None,
) -> None:
    """Print a finished verification."""
    from tracegrad_pipeline.reports.model import load_report

    found = load_report(open_store(), run_id)
    prompts = [
        (found.store.root / name).resolve()
        for each in found.run.files
        for name in (each.prompt_file, each.candidate_file)
        if name
    ]
    if output and output.resolve() in prompts:
        raise Refusal(f"{output} is a prompt of {found.run.id}, and the report would replace it. Choose another name.")
    rendered = render(found, format_ or ENDINGS.get(output.suffix.lower() if output else "", Format.TEXT))
    if output is None:
        print(rendered, end="", flush=True)
    else:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(rendered, encoding="utf-8")
        warn(f"Wrote {output}")


def trends(as_json: flags.Json = False) -> None:
    """List runs over time, rank candidates, and name sessions that keep regressing."""
    from tracegrad_pipeline.reports import trends as history

    found = history.load_trends(open_store())
    say(found.model_dump_json(indent=2, ensure_ascii=True) if as_json else history.render(found).rstrip())
