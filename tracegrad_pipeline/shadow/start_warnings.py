"""What a person should be asked before a batch starts, because it may not be what they meant."""

from collections.abc import Iterable

from tracegrad_pipeline.rules.model_names import is_model
from tracegrad_pipeline.shadow.batch import Batch
from tracegrad_pipeline.text import counted


def _changes_nothing(batch: Batch) -> bool:
    bucket, model = batch.source_bucket, batch.request.model
    return (
        batch.agent.agent_name == bucket.agent
        and bucket.agent_version in (None, str(batch.agent.version))
        and (model is None or is_model(model, bucket.model or ""))
        and batch.template_hash in (None, bucket.prompt_hash)
    )


def _candidate(batch: Batch) -> tuple[str | None, ...]:
    return batch.agent.id, batch.request.model, batch.request.mode, batch.template_hash, batch.request.tools


def _repeated(batch: Batch, earlier: Iterable[Batch]) -> list[str]:
    ours = {sample.session_id for sample in batch.samples}
    return [
        f"{other.id} has already tried this candidate on {shared} of these {counted(len(ours), 'sample')}. "
        "Their tools would run for real again."
        for other in earlier
        if other.id != batch.id and _candidate(other) == _candidate(batch)
        if (shared := sum(each.session_id in ours and (each.started or not other.finished) for each in other.samples))
    ]


def doubts(batch: Batch, earlier: Iterable[Batch]) -> list[str]:
    """`earlier` are the project's batches, oldest first."""
    found = []
    if batch.request.tools == "live":
        if _changes_nothing(batch):
            found.append("This changes neither the model, the agent nor the prompt, and its tools would run for real.")
        found += _repeated(batch, earlier)[-1:]
    if batch.request.mode == "rerender" and batch.unreplayable:
        number, reason = next(iter(batch.unreplayable.items()))
        found.append(
            f"{len(batch.unreplayable)} of the {len(batch.samples)} samples would be left out. In #{number}, {reason}"
        )
    return found
