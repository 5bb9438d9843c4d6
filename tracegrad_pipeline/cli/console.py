"""Results on standard output, everything else on standard error, and the exit codes."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import TYPE_CHECKING

import typer

from tracegrad_pipeline.errors import TracegradError
from tracegrad_pipeline.text import printable

if TYPE_CHECKING:
    from tracegrad_pipeline.store.folder import Store


class Exit(IntEnum):
    REFUSED = 1
    NOT_COMPLETED = 3
    RULE_TRIPPED = 4
    INTERRUPTED = 130


def say(text: str) -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def open_store() -> "Store":
    from tracegrad_pipeline.store.folder import Store, project_root

    return Store(project_root())


def edit_numbers(accept: str | None) -> list[int] | None:
    try:
        return None if accept is None else [int(number) for number in accept.split(",")]
    except ValueError:
        raise typer.BadParameter("give edit numbers with commas between, as in 0,2", param_hint="--accept") from None


def show_diff(diff: str) -> None:
    colours = {"+": "green", "-": "red", "@": "cyan"}
    for line in printable(diff).split("\n"):
        typer.secho(line, fg=colours.get(line[:1]))


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except TracegradError as error:
        warn(str(error))
        sys.exit(Exit.REFUSED)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        warn(f"{place}{error.strerror or error}. Nothing was lost; mend that and run the command again.")
        sys.exit(Exit.REFUSED)


@contextmanager
def interruptible(advice: str) -> Iterator[list[Callable[[], None]]]:
    """Ctrl-C or a signal runs the yielded list and exits at once. Every step survives kill -9, so that is safe."""
    last_words: list[Callable[[], None]] = []
    for each in (signal.SIGTERM, signal.SIGHUP):
        if each is signal.SIGTERM or signal.getsignal(each) is not signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(each, signal.default_int_handler)
    try:
        yield last_words
    except KeyboardInterrupt:
        try:
            with suppress(OSError):  # The terminal may be gone.
                warn(f"\nInterrupted. {advice}")
            for say_last in last_words:
                say_last()
        finally:
            os._exit(Exit.INTERRUPTED)
