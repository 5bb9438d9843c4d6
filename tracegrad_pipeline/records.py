"""Base classes and hashing for everything that is passed around or stored."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 1


class Record(BaseModel):
    # Deferred, so that a command pays only for the models that it uses.
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())


class StoredRecord(Record):
    format_version: int = FORMAT_VERSION


def digest(value: object) -> str:
    """A 128-bit hash of a JSON value that ignores the order of keys."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]
