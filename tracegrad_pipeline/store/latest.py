"""What was last asked in this project: which runs were verified, and which request is still unanswered."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record
from tracegrad_pipeline.text import listing


class _Verified(StoredRecord):
    run_ids: list[str]
    """Several, when one command compared them."""
    at: datetime


class Request(StoredRecord):
    """Written before a run first spends. Until its report is out, the same command is the same request."""

    id: str
    kind: str
    answered: bool = False


def _verified_path(store: Store) -> Path:
    return store.folder / "last-verified.json"


def note_verified(store: Store, run_ids: Sequence[str]) -> None:
    store.write(_verified_path(store), _Verified(run_ids=list(run_ids), at=datetime.now(UTC)), durable=False)


def run_to_decide(store: Store, run_id: str | None) -> str:
    """The latest run, unless anything suggests that people could mean another."""
    chosen = store.choose_run(run_id)
    if run_id is not None:
        return chosen
    numbered = [name for name in store.names("run") if re.fullmatch(r"run-\d+", name)]
    newest = max(numbered, key=lambda name: (len(name), name), default=chosen)
    if newest != chosen and newest not in store.run_ids():
        raise Refusal(
            f"The newest run, {newest}, has lost its file, so it is not clear which is meant. Name it with --run."
        )
    verified, run = read_record(_verified_path(store), _Verified), store.run(chosen)
    if verified and verified.run_ids != [chosen] and run and verified.at > run.created:
        raise Refusal(
            f"{chosen} was made last, and {listing(verified.run_ids)} verified last, so it is not clear which is "
            "meant. Name it with --run."
        )
    return chosen


def _request_path(store: Store, run_id: str) -> Path:
    return store.home("run", run_id) / "pipeline-request.json"


def last_request(store: Store, run_id: str) -> Request | None:
    return read_record(_request_path(store, run_id), Request)


def save_request(store: Store, run_id: str, request: Request) -> None:
    if last_request(store, run_id) != request:
        store.write(_request_path(store, run_id), request)
