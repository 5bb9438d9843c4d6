"""What an import can leave in a process, that forked tasks would share or lose."""

import os
import sys
from typing import NamedTuple


class Leftovers(NamedTuple):
    threads: frozenset[str]
    descriptors: frozenset[str]
    has_children: bool
    log_handlers: int

    @classmethod
    def now(cls) -> "Leftovers":
        logging = sys.modules.get("logging")
        handlers = getattr(getattr(logging, "root", None), "handlers", ())
        return cls(threads(), _descriptors(), _has_children(), len(handlers))

    def added(self) -> str | None:
        """What the process has gained since this snapshot, in words."""
        now = self.now()
        if now.threads - self.threads and _threads_after_a_fork() - self.threads:
            return "starts a thread"
        if now.descriptors - self.descriptors:
            return "keeps a file or connection open"
        if now.has_children and not self.has_children:
            return "starts a process"
        # The user's own `logging.basicConfig` would then do nothing.
        if now.log_handlers > self.log_handlers:
            return "configures logging"
        return None


def threads() -> frozenset[str]:
    return frozenset(os.listdir("/proc/self/task"))  # noqa: PTH208 - thousands of calls, and Path is slower


def _threads_after_a_fork() -> frozenset[str]:
    """OpenBLAS, which numpy loads, stops its threads before a fork and starts others when it needs them."""
    child = os.fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    return threads()


def _descriptors() -> frozenset[str]:
    listed = os.listdir("/proc/self/fd")  # noqa: PTH208
    # The listing includes the descriptor that was used to make it, which is the lowest free one.
    spare = os.dup(2)
    os.close(spare)
    return frozenset(listed) - {str(spare)}


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
