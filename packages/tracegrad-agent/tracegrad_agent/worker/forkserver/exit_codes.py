"""Exit codes reach the worker from the server while it lives, and from the keeper afterwards."""

import os
from contextlib import suppress

from .messages import encode

_PR_SET_CHILD_SUBREAPER = 36


def report_exits(exits: int, *, block: bool) -> None:
    """Reap the children that have ended or, with `block`, every child as it ends."""
    flags = os.WEXITED | os.WNOWAIT | (0 if block else os.WNOHANG)
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, flags):
            code = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
            # Reported before it is reaped: if this process dies in between, the keeper still finds the child.
            with suppress(BrokenPipeError):
                os.write(exits, encode([ended.si_pid, code]))
            os.waitpid(ended.si_pid, 0)


def fork_under_keeper(requests: int, exits: int) -> None:
    """Returns in a new process. The calling one becomes its keeper, and ends after its last descendant."""
    if os.fork() == 0:
        return
    try:
        os.close(requests)
        # Without ctypes, orphans go to init, and the worker kills them once the keeper is gone.
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        report_exits(exits, block=True)
    finally:
        os._exit(0)
