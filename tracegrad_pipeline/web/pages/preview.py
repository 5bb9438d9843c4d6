"""What one sample of a batch would be sent."""

from contextlib import suppress
from dataclasses import dataclass

from tracegrad_pipeline.shadow.batch import Sample
from tracegrad_pipeline.shadow.batch_plan import Draft
from tracegrad_pipeline.shadow.templates import Unreplayable, render_with_gaps, variables


@dataclass(frozen=True)
class Preview:
    sample: Sample
    pieces: list[str]
    """Its prompt's text and the names that are undefined in it, in turns."""
    replayable: int
    total: int


def preview_of(draft: Draft) -> Preview:
    """Of the newest sample that cannot be replayed, since that is where a mistake shows; else of the newest."""
    batch, template = draft.batch, draft.batch.request.prompt_template
    sample, execution = min(zip(batch.samples, draft.executions, strict=True), key=lambda pair: bool(pair[0].prompt))
    pieces = [sample.prompt.text] if sample.prompt else []
    if template and not pieces:
        with suppress(Unreplayable):
            pieces = render_with_gaps(template, variables(execution))
    return Preview(sample, pieces, len(batch.samples) - len(batch.unreplayable), len(batch.samples))
