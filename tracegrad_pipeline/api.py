"""tracegrad from a notebook or a script. The project is the working directory, or TRACEGRAD_PROJECT."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from tracegrad_pipeline import jobs
from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.verdict import VerificationResult
from tracegrad_pipeline.reports.model import Report, load_report
from tracegrad_pipeline.reports.progress import PlainObserver
from tracegrad_pipeline.reports.table import sessions_frame
from tracegrad_pipeline.store.folder import Store, project_root
from tracegrad_pipeline.store.settings import Settings

__all__ = ["Verified", "create_run", "load", "verify"]


@dataclass(frozen=True)
class Verified:
    run_id: str
    result: VerificationResult
    sessions: pd.DataFrame
    """One row a session, worst regression first, with the columns of the CSV report."""


def _verified(report: Report) -> Verified:
    return Verified(report.run.id, report.result, sessions_frame(report))


def create_run(
    *,
    candidate: str | PathLike[str],
    prompt: str | PathLike[str] | None = None,
    cohort: str | None = None,
    evaluator: str | list[str] | None = None,
    evaluation: str | None = None,
) -> str:
    """As `tracegrad run`. Returns the run's id."""
    files = {"candidate": str(Path(candidate).absolute()), "prompt": prompt and str(Path(prompt).absolute())}
    given = files | {"cohort": cohort, "evaluator": evaluator, "evaluation": evaluation}
    return jobs.make_run(Store(project_root()), given, PlainObserver()).id


def verify(run_id: str | None = None, **options: object) -> Verified:
    """As `tracegrad verify`, with its settings as keywords: control=True, repeat=3, max_cost=5, rerun=True."""
    if options.get("estimate"):
        raise InvalidInput("An estimate gives no result to return. Use: tracegrad verify --estimate")
    store, observer = Store(project_root()), PlainObserver()
    # Validated here so that "regression" may stand for ["regression"], as in tracegrad.toml.
    given = Settings().options(options).model_dump(exclude_unset=True)
    done = jobs.ready_verification(store, store.choose_run(run_id), given, observer).run(observer)
    return _verified(Report(done.output_for_node("verification"), done.output_for_node("proposal").run, store))


def load(run_id: str | None = None) -> Verified:
    """A finished verification, from the store alone."""
    return _verified(load_report(Store(project_root()), run_id))
