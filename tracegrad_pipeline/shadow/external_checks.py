"""The checks that have side effects, so they only ever see a candidate's output."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
from pydantic import JsonValue

from tracegrad_pipeline.model.steps import ShellCheck, WebhookCheck
from tracegrad_pipeline.text import as_text, one_line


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
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return f"the shell check timed out after {check.timeout_seconds:g} s"
    said = one_line(complaint.decode(errors="replace"))
    return f"the shell check exited with {process.returncode}. {said}".strip() if process.returncode else None


def call_webhook(check: WebhookCheck, body: dict[str, JsonValue]) -> str | None:
    """Passes on 2xx, unless the answer is JSON whose `passed` is not true.

    The URL may hold a token, so no reason quotes it.
    """
    try:
        response = httpx.post(check.url, json=body, timeout=check.timeout_seconds)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return f"the webhook check failed: {type(error).__name__}"
    if not response.is_success:
        return f"the webhook check answered {response.status_code}"
    with suppress(ValueError, TypeError, KeyError):
        if response.json()["passed"] is not True:
            return "the webhook check did not pass it"
    return None
