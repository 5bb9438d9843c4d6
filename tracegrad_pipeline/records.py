"""Base classes and hashing for everything that is passed around or stored."""

import difflib
import hashlib
import json

from pydantic import BaseModel, ConfigDict, model_validator

FORMAT_VERSION = 1


class Record(BaseModel):
    # Deferred, so that a command pays only for the models that it uses.
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())


class StoredRecord(Record):
    format_version: int = FORMAT_VERSION


class StrictRecord(Record):
    """What people type. An unknown name is an error, because ignoring it would hide a typo."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, values: object) -> object:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for name in values if isinstance(values, dict) else ():
            if name not in known:
                near = difflib.get_close_matches(name.lower(), known, n=1)
                hint = f"Did you mean '{near[0]}'?" if near else f"The known names: {', '.join(known)}."
                raise ValueError(f"'{name}' is unknown. {hint}")
        return values


def digest(value: object) -> str:
    """A 128-bit hash of a JSON value that ignores the order of keys."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]
