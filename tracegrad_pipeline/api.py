"""tracegrad from a notebook or a script. The project is the working directory, or TRACEGRAD_PROJECT."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from tracegrad_pipeline.errors import InvalidInput, Refusal
from tracegrad_pipeline.jobs import Jobs
from tracegrad_pipeline.kitaru.backend import KitaruBackend
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.model.assessment import Estimate
from tracegrad_pipeline.model.messages import Refused
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.verdict import VerificationResult
from tracegrad_pipeline.reports.model import Report, load_report
from tracegrad_pipeline.reports.progress import PlainObserver
from tracegrad_pipeline.reports.ranking import rank
from tracegrad_pipeline.reports.table import sessions_frame
from tracegrad_pipeline.store.folder import Store, project_root
from tracegrad_pipeline.store.settings import parse_changes

__all__ = ["Compared", "Verified", "compare", "create_run", "estimate", "load", "verify"]


@dataclass(frozen=True)
class Verified:
    run_id: str
    result: VerificationResult
    sessions: pd.DataFrame
    """One row a session, worst regression first, with the columns of the CSV report."""


@dataclass(frozen=True)
class Compared:
    runs: list[Verified]
    ranking: pd.DataFrame
    """One row a change, best first, on the sessions that all of them could compare."""


def _verified(report: Report) -> Verified:
    return Verified(report.run.id, report.result, sessions_frame(report))


@contextmanager
def _jobs() -> Iterator[Jobs]:
    with Connection() as connection:
        try:
            yield Jobs(KitaruBackend(connection), Store(project_root()), PlainObserver("python"))
        except Refused as refused:
            raise Refusal(refused.worded("python")) from None


def _changes(options: dict[str, object]) -> list[Options]:
    def absolute(value: object) -> object:
        if isinstance(value, list | tuple):
            return list(map(absolute, value))
        return str(Path(value).absolute()) if isinstance(value, str | PathLike) else value

    return parse_changes(
        options | {name: absolute(options[name]) for name in ("candidate", "prompt") if name in options}
    )


def _one(changes: Sequence[Options]) -> Sequence[Options]:
    if len(changes) > 1:
        raise InvalidInput("This takes one change. To verify several and rank them, call api.compare.")
    return changes


def _reports(run_id: str | None, changes: Sequence[Options]) -> list[Report]:
    if changes[0].estimate:
        raise InvalidInput("An estimate gives no result to return. Call api.estimate.")
    with _jobs() as jobs:
        return [
            Report(each.verification, each.proposal.run, jobs.store, "python") for each in jobs.verify(run_id, changes)
        ]


def create_run(**options: object) -> str:
    """As `tracegrad run`, with its flags as keywords: candidate="agent.py", base="main". Returns the run's id."""
    with _jobs() as jobs:
        return jobs.make_runs(_one(_changes(options)))[0].id


def verify(run_id: str | None = None, **options: object) -> Verified:
    """As `tracegrad verify`, with its flags as keywords: model="openai:gpt-5-mini", confirm=True, max_cost=5."""
    return _verified(_reports(run_id, _one(_changes(options)))[0])


def compare(**options: object) -> Compared:
    """As `verify`, with a list for `candidate` or `model`."""
    reports = _reports(None, _changes(options))
    return Compared(list(map(_verified, reports)), pd.DataFrame([each.model_dump() for each in rank(reports).ranking]))


def estimate(run_id: str | None = None, **options: object) -> Estimate:
    """As `tracegrad verify --estimate`."""
    with _jobs() as jobs:
        return jobs.estimate(run_id, _changes(options | {"estimate": True}))


def load(run_id: str | None = None) -> Verified:
    """A finished verification, from the store alone."""
    return _verified(load_report(Store(project_root()), run_id))
