"""The one error that the command prints without a traceback."""


class CannotStart(Exception):
    """The message says what is wrong and how to fix it."""
