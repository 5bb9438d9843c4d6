"""The entry point."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from tracegrad_pipeline.cli import gate, reports, servers, setup, shadow, verify
from tracegrad_pipeline.cli.console import explaining_errors, say

app = typer.Typer(
    name="tracegrad",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"tracegrad {version('tracegrad-pipeline')}")
        raise typer.Exit


@app.callback()
def tracegrad(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Replay recorded agent sessions under a new prompt, model or agent version before you ship it."""


for command in (
    setup.init,
    setup.tools,
    verify.verify,
    verify.run,
    reports.report,
    gate.apply,
    gate.reject,
    gate.revert,
    verify.cancel,
    gate.check,
    reports.trends,
    servers.serve,
    servers.ui,
    servers.demo,
):
    app.command()(command)
app.add_typer(shadow.app, name="shadow")


def main() -> None:
    # Sweeping every imported object on the way out would add a fifth to a quick refusal.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    with explaining_errors():
        app(prog_name="tracegrad")
