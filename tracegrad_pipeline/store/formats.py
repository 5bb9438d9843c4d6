"""Reading a stored record of any released format, and refusing to touch one of a later."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import to_json

from tracegrad_pipeline.errors import StoreError
from tracegrad_pipeline.records import FORMAT_VERSION, StoredRecord

Stored = TypeVar("Stored", bound=StoredRecord)

# Every file that we write starts with its format.
_FORMAT = re.compile(rb'\s*\{\s*"format_version":\s*(\d+)')
# Format 1 kept a model's settings whole in the detail of a divergence, and they could hold a token.
_SETTINGS_IN_A_DETAIL = re.compile(rb'the replay used the params (?:\{|none;)(?:[^"\\]|\\.)*')
_PROMISES = re.compile(
    rb'"(?:instrumented_agents":\s*\[[^\]]*\]|(?:drops_instructions|pure_output_functions|restores_conversation)":\s*\w+),'
)


def stored_format(path: Path) -> int | None:
    with suppress(OSError), path.open("rb") as file:
        match = _FORMAT.match(file.read(64))
        return int(match[1]) if match else None
    return None


def _too_new(path: Path, version: object) -> StoreError:
    return StoreError(f"{path} has format {version}, newer than this tracegrad reads. Upgrade tracegrad-pipeline.")


def require_replaceable(path: Path) -> None:
    if (version := stored_format(path) or 0) > FORMAT_VERSION:
        raise _too_new(path, version)


def _from_format_1(content: bytes) -> bytes:
    """Later formats only add fields that have defaults, and drop the four promises from a proposal's options."""
    return _PROMISES.sub(b"", _SETTINGS_IN_A_DETAIL.sub(b"the replay used other params than the baseline", content))


def read_record(path: Path, model: type[Stored]) -> Stored | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    if (match := _FORMAT.match(content)) and match[1] == b"1":
        content = _from_format_1(content)
    try:
        record = model.model_validate_json(content)
        version: object = record.format_version
    except ValidationError:
        record, version = None, FORMAT_VERSION
        with suppress(ValueError, KeyError, TypeError):
            version = json.loads(content)["format_version"]
    if version not in range(1, FORMAT_VERSION + 1):
        raise _too_new(path, version)
    if record is None:
        raise StoreError(
            f"{path} is damaged or cut short. Restore it, or move it away and try again: "
            "whatever was paid for is found again in Kitaru."
        )
    return record


def serialised(record: StoredRecord) -> bytes:
    """In today's format, even if it was read from an earlier one."""
    return to_json(record.model_copy(update={"format_version": FORMAT_VERSION}), by_alias=True)
