"""The hash by which both sides name a value."""

import hashlib
import json


def digest(value: object, length: int = 32) -> str:
    """A hash of a JSON value that ignores the order of keys."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:length]
