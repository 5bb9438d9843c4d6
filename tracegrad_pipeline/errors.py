"""Every error that a user should read, without a traceback.

TracegradError
├── Refusal                 a check said no; trying again changes nothing
│   ├── InvalidInput        a file, flag or request body is wrong
│   ├── NotFound            a name or id is unknown
│   └── Forbidden           the shadow replay allowlist said no
├── StoreError              a file in .tracegrad/ cannot be read or written
└── BackendError            Kitaru rejected a request
    ├── Conflict            it exists already, or has ended already
    └── BackendUnavailable  Kitaru did not answer; trying again may help
"""

from collections.abc import Sequence


class TracegradError(Exception):
    """The message names the cause and the fix."""


class Refusal(TracegradError):
    pass


class InvalidInput(Refusal):
    pass


class NotFound(Refusal):
    pass


class Forbidden(Refusal):
    pass


class StoreError(TracegradError):
    pass


class BackendError(TracegradError):
    pass


class Conflict(BackendError):
    pass


class BackendUnavailable(BackendError):
    pass


def refuse_if_any(problems: Sequence[str]) -> None:
    """Report all failed checks together, so that one round of fixes is enough."""
    if problems:
        listed = "\n".join("- " + problem.replace("\n", "\n  ") for problem in problems)
        raise Refusal(f"Refused before spending:\n{listed}")
