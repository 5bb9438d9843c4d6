"""Every error that a user should read, without a traceback.

TracegradError
├── Refusal                 a check said no; trying again changes nothing
│   ├── InvalidInput        a file, flag or request body is wrong
│   ├── Refused             findings, which each front door words (in model.wording)
│   ├── NotFound            a name or id is unknown
│   └── Forbidden           the shadow replay allowlist said no
├── StoreError              a file in .tracegrad/ cannot be read or written
└── BackendError            Kitaru rejected a request
    ├── Conflict            it exists already, or has ended already
    └── BackendUnavailable  Kitaru did not answer; trying again may help
"""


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
