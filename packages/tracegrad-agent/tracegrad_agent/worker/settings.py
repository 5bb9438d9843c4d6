"""The worker's settings: the command's options, over Kitaru's KITARU_WORKER_* variables."""

import argparse
import json
import os
from contextlib import suppress
from typing import Any

import httpx
from kitaru.api_models.v1.worker import LabelSelector, WorkerClaim, WorkerScope
from kitaru.client import get_server_url
from kitaru.worker import WorkerConfig
from pydantic import ValidationError
from pydantic_settings import SettingsError

from tracegrad_agent.worker.errors import CannotStart

# Kitaru's two seconds, slept whenever the queue runs dry, are as long as dozens of forked tasks.
_POLL_SECONDS = 0.5


def server_address(option: str | None) -> str:
    address = option or os.environ.get("KITARU_API_URL") or get_server_url()
    if not address:
        raise CannotStart("No Kitaru server is set. Pass --server URL, set KITARU_API_URL, or run `kitaru login URL`.")
    with suppress(httpx.InvalidURL):
        url = httpx.URL(address)
        if url.scheme in ("http", "https") and url.host and not url.userinfo and (url.port or 0) < 2**16:
            return address.rstrip("/")
    raise CannotStart("Give the Kitaru server's address as http://HOST:PORT or https://HOST, with no password in it.")


def worker_config(options: argparse.Namespace) -> WorkerConfig:
    inherited = _from_variables()
    given = {
        name: value
        for name, value in vars(options).items()
        if name in WorkerConfig.model_fields and name != "metadata" and value is not None
    }
    given["metadata"] = inherited.metadata | dict(_pair("--metadata", each) for each in options.metadata or [])
    if "poll_interval" not in inherited.model_fields_set:
        given.setdefault("poll_interval", _POLL_SECONDS)
    if options.claim or options.selector or options.job_id:
        if inherited.id:
            raise CannotStart(
                "KITARU_WORKER_ID fixes what is claimed. Unset it, or drop --claim, --selector and --job-id."
            )
        given["scope"] = _scope(options, inherited.scope)
    try:
        return WorkerConfig(**given)
    except ValidationError as error:
        field, problem = _first_problem(error)
        raise CannotStart(f"--{field.replace('_', '-')}: {problem}.") from error


def _from_variables() -> WorkerConfig:
    try:
        return WorkerConfig()
    except ValidationError as error:
        field, problem = _first_problem(error)
        raise CannotStart(f"KITARU_WORKER_{field.upper() or '*'}: {problem}. Correct it or unset it.") from error
    except SettingsError as error:
        raise CannotStart("KITARU_WORKER_SCOPE and KITARU_WORKER_METADATA take JSON. Correct or unset them.") from error


def _scope(options: argparse.Namespace, inherited: WorkerScope) -> WorkerScope:
    try:
        return WorkerScope(
            claims=list(map(_claim, options.claim or [])) or inherited.claims,
            selectors=list(map(_selector, options.selector or [])) or inherited.selectors,
            job_id=options.job_id or inherited.job_id,
        )
    except ValidationError as error:
        raise CannotStart(f"--claim and --selector: {_first_problem(error)[1]}.") from error


def _claim(text: str) -> WorkerClaim:
    kind, equals, version = text.partition("=")
    try:
        return WorkerClaim.model_validate({"kind": kind, "agent_version_id": version if equals else None})
    except ValidationError as error:
        raise CannotStart(
            f"--claim {text}: give agent, evaluator, importer, analyzer or agent=AGENT_VERSION_ID."
        ) from error


def _selector(text: str) -> LabelSelector:
    if not text.lstrip().startswith("{"):
        key, values = _pair("--selector", text)
        return LabelSelector(key=key, values=[value.strip() for value in values.split(",") if value.strip()])
    try:
        return LabelSelector.model_validate_json(text)
    except ValidationError as error:
        example: dict[str, Any] = {"key": "team", "values": ["support"], "required": True}
        raise CannotStart(f"--selector {text}: give JSON such as {json.dumps(example)}.") from error


def _pair(option: str, text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise CannotStart(f"{option} {text}: give it as KEY=VALUE.")
    return key.strip(), value


def _first_problem(error: ValidationError) -> tuple[str, str]:
    first = error.errors()[0]
    return "".join(map(str, first["loc"][:1])), first["msg"].removeprefix("Value error, ")
