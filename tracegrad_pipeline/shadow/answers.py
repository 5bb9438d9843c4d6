"""The part of an output that people read and mark."""

import math

from pydantic import JsonValue

from tracegrad_pipeline.model.steps import Step
from tracegrad_pipeline.shadow.batch import SampleAnswer
from tracegrad_pipeline.shadow.checks import pointed
from tracegrad_pipeline.text import EXCERPT_LENGTH, as_text, shorten


def answer_text(output: JsonValue, step: Step) -> str:
    summary = pointed(output, step.summary)
    shown = output if summary is None else summary
    return "" if shown is None else as_text(shown)


def answer(output: JsonValue, step: Step) -> SampleAnswer:
    confidence = pointed(output, step.confidence)
    numeric = isinstance(confidence, int | float) and not isinstance(confidence, bool) and math.isfinite(confidence)
    return SampleAnswer.model_validate(
        {
            "summary": shorten(answer_text(output, step), EXCERPT_LENGTH),
            "confidence": confidence if numeric else None,
        }
    )
