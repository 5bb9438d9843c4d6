"""The checks that have side effects, so they only ever see a candidate's output."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
from pydantic import JsonValue

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.steps import ShellCheck, WebhookCheck
from tracegrad_pipeline.text import as_text, one_line

# What a shell exits with when it cannot execute a command, and when it cannot find one.
_DID_NOT_RUN = (126, 127)


class BrokenCheck(InvalidInput):
    """The check could not be made at all, which says nothing of the answer."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} No answer is graded without it. Mend the check, or its entry in tracegrad.toml.")


def require_command(check: ShellCheck, folder: Path) -> None:
    """Looks up the first word without running it, unless only the shell could say what that word stands for."""
    if not (first := re.match(r"\s*([\w./+-]+)(\s|$)", check.command)):
        return
    if "/" in first[1]:
        found = shutil.which(folder / first[1]) is not None
    else:
        found = not subprocess.call(f"command -v -- {first[1]}", shell=True, cwd=folder, stdout=subprocess.DEVNULL)
    if not found:
        raise BrokenCheck(f"A shell check runs `{first[1]}`, which is missing or not executable.")


def run_shell(check: ShellCheck, output: JsonValue, folder: Path) -> str | None:
    """The output goes to standard input, and never into the command line."""
    with subprocess.Popen(
        check.command,
        shell=True,
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            _, complaint = process.communicate(as_text(output).encode(), timeout=check.timeout_seconds)
        except BaseException as error:  # A Terminate must not wait for it either.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, subprocess.TimeoutExpired):
                return f"the shell check timed out after {check.timeout_seconds:g} s"
            raise
    said = one_line(complaint.decode(errors="replace"))
    if process.returncode in _DID_NOT_RUN:
        raise BrokenCheck(f"A shell check could not run a command (exit {process.returncode}: {said or 'no message'}).")
    return f"the shell check exited with {process.returncode}. {said}".strip() if process.returncode else None


def call_webhook(check: WebhookCheck, body: dict[str, JsonValue]) -> str | None:
    """Passes on 2xx, unless the answer is JSON whose `passed` is not true.

    The URL may hold a token, so no reason quotes it.
    """
    try:
        response = httpx.post(check.url, json=body, timeout=check.timeout_seconds)
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
        raise BrokenCheck(f"A webhook check cannot be reached ({type(error).__name__}).") from None
    except httpx.HTTPError as error:
        return f"the webhook check failed: {type(error).__name__}"
    if not response.is_success:
        return f"the webhook check answered {response.status_code}"
    with suppress(ValueError, TypeError, KeyError):
        if response.json()["passed"] is not True:
            return "the webhook check did not pass it"
    return None
