"""Runs written by the tracegrad optimiser. Its files are read and never changed."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from pydantic import ValidationError

from tracegrad_pipeline.errors import Refusal, StoreError
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.run import Run, require_a_change
from tracegrad_pipeline.records import Record, explain
from tracegrad_pipeline.sources.optimiser_edits import Edit, apply_edits
from tracegrad_pipeline.store.folder import OPTIMISER_FILE, Store
from tracegrad_pipeline.text import prompt_hash


class _Proposal(Record):
    template_file: str
    base_prompt_hash: str
    edits: list[Edit]


class _Fingerprint(Record):
    cohort_version_id: UUID
    evaluator_id: UUID
    evaluator_version: int
    evaluation_name: str


class _Meta(Record):
    agent_version_id: UUID | None = None


class Source(Record):
    fingerprint: _Fingerprint
    meta: _Meta


def _unreadable(path: Path, error: ValidationError) -> StoreError:
    return StoreError(
        f"{path} is not as the optimiser writes it: {explain(error.errors()[0])} Run the optimiser again."
    )


def is_optimisers(store: Store, run_id: str) -> bool:
    return (store.home("run", run_id) / OPTIMISER_FILE).exists()


def source(store: Store, run_id: str) -> Source | None:
    path = store.home("run", run_id) / "kitaru-source.json"
    try:
        return Source.model_validate_json(path.read_bytes()) if path.exists() else None
    except ValidationError as error:
        raise _unreadable(path, error) from error


def optimisers_run(store: Store, run_id: str, accept: Sequence[int] | None) -> Run:
    """The run for these edits, with its target if an earlier command has resolved it."""
    path = store.home("run", run_id) / OPTIMISER_FILE
    try:
        proposal = _Proposal.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise _unreadable(path, error) from error
    known, origin = store.run(run_id), source(store, run_id)
    template = read_text(store.root / proposal.template_file)
    # The optimiser's hash covers a byte order mark, and ours does not.
    stale = proposal.base_prompt_hash not in (prompt_hash(template), prompt_hash("\ufeff" + template))
    if stale and known and template == known.candidate:
        template = known.baseline  # It has been applied, which is not the template moving on.
    elif stale:
        raise Refusal(
            f"The template {proposal.template_file} is stale: it changed after the optimiser wrote {run_id}. "
            "Run the optimiser again."
        )
    candidate = apply_edits(template, proposal.edits, accept)
    require_a_change(template, candidate)
    return Run(
        id=run_id,
        created=datetime.fromtimestamp(path.stat().st_mtime, UTC),
        prompt_file=proposal.template_file,
        candidate_file=None,
        baseline=template,
        candidate=candidate,
        target=known.target if known else None,
        applied_edits=known.applied_edits if known else [],
        evaluation=origin.fingerprint.evaluation_name if origin else None,
    )


def load_run(store: Store, run_id: str, accept: Sequence[int] | None) -> Run:
    """A run of ours or of the optimiser's."""
    if is_optimisers(store, run_id):
        return optimisers_run(store, run_id, accept)
    if accept is not None:
        raise Refusal(f"--accept picks among the optimiser's edits, and {run_id} has a candidate file. Edit that.")
    return stored_run(store, run_id)


def stored_run(store: Store, run_id: str) -> Run:
    """As last verified, whatever has become of its files since."""
    return store.run(store.choose_run(run_id)) or optimisers_run(store, run_id, None)
