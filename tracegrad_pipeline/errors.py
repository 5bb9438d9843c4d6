"""Every error that a user should read, without a traceback.

TracegradError
├── Refusal                 a check said no; trying again changes nothing
│   ├── InvalidInput        a file, flag or request body is wrong
│   │   └── NeedsBaseline   a shadow template cannot be read without today's version (in model.messages)
│   ├── Refused             findings, which each front door words (in model.messages)
│   ├── NotFound            a name or id is unknown
│   └── Forbidden           the shadow replay allowlist said no
├── StoreError              a file in .tracegrad/ cannot be read or written
└── BackendError            Kitaru rejected a request
    ├── Conflict            it exists already, or has ended already
    └── BackendUnavailable  Kitaru did not answer; trying again may help
"""


class TracegradError(Exception):
    """The message names the cause and the fix."""

    def __init__(self, message: str, *, resumable: bool = False) -> None:
        super().__init__(message + " Nothing is lost: the same command resumes." * resumable)
        self.message, self.resumable = message, resumable
        """Without the advice on resuming, for a page, which has a button for that."""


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
