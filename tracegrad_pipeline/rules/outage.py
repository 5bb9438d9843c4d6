"""Telling a provider's outage, which says nothing of a change, from the agent's own crash."""

import re

from tracegrad_pipeline.model.trial import Replay

_STATUS = r"(?:^|status[_ ]?code\W{1,3}|error code\W{1,3}|HTTP )"
_UNAVAILABLE = re.compile(
    rf"{_STATUS}(?:401|402|403|408|429|5\d\d)\b|RateLimit|InternalServer|ServiceUnavailable|Overloaded|APIConnection"
    r"|APITimeout|AuthenticationError|(?:incorrect|invalid) (?:x-)?API.key",
    re.IGNORECASE,
)
# A prompt can be too long, or be turned down, and that is the change's doing.
_TURNED_DOWN = re.compile(rf"{_STATUS}(?:400|413|422)\b|BadRequest|context.length|content.filter", re.IGNORECASE)
# A worker's own words. A candidate that loops or runs out of memory ends so.
_DIED = re.compile(r"\w+ process exited with code|Task timed out after")


def is_outage(replay: Replay) -> bool:
    """Of a replay that failed. One that left no finished session lost its worker or never began, unless it died."""
    result = replay.result
    if result is None or replay.status == "canceled":
        return True
    if not (result.finished or _DIED.match(replay.error or "")):
        return True
    error = (result.error if result.finished else replay.error) or ""
    return not _TURNED_DOWN.search(error) and ("provider_error" in result.flaws or bool(_UNAVAILABLE.search(error)))
