"""Whether a model call was served by the model that was asked for."""

import re
from collections.abc import Collection

from tracegrad_pipeline.model.session import ModelCall


def is_model(asked: str, served: str) -> bool:
    """openai:gpt-4o is served as gpt-4o-2024-08-06, and is not gpt-4o-mini."""
    names = {asked, asked.partition(":")[2], asked.removeprefix("openai/")} - {""}
    stems = "|".join(re.escape(name.removesuffix("-latest")) for name in names)
    return bool(re.fullmatch(rf"(?:.*[/:])?(?:{stems})(?:[-@](?:\d{{3,}}[\d-]*|latest))?", served))


def was_used(model: str, call: ModelCall, recorded_models: Collection[str | None]) -> bool:
    served, requested = call.model or "", call.requested_model or ""
    if is_model(model, served):
        return True
    # An alias is served under another name. Then it is enough that this is neither the old model nor the agent's own.
    return served not in recorded_models and (is_model(model, requested) or not is_model(requested, served))
