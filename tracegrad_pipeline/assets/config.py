"""Run config built from the models that flags fill, so the UI can ask for whatever the CLI can."""

from typing import Any, Literal, get_origin

import dagster as dg
from pydantic import BaseModel, Field, create_model


def _configurable(annotation: Any) -> Any:
    # Dagster has no optional Literal. The model itself checks the value.
    return str if get_origin(annotation) is Literal else annotation


def run_config(name: str, model: type[BaseModel]) -> type[dg.Config]:
    """Every field is optional, and one that is left out falls back on tracegrad.toml."""
    fields: dict[str, Any] = {
        field_name: (_configurable(field.annotation) | None, Field(None, description=field.description))
        for field_name, field in model.model_fields.items()
        if field.annotation
    }
    return create_model(name, __base__=dg.Config, **fields)
