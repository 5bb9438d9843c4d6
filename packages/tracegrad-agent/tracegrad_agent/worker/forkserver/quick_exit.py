"""Ending a task without taking the interpreter apart, which would cost as much as the task itself."""

import gc
import io
import os
import sys
import threading
from contextlib import suppress
from typing import Any

_BUFFERED_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_PLAIN_FILES = (*_BUFFERED_FILES, io.BufferedReader, io.FileIO, io.StringIO, io.BytesIO)


class QuickExit:
    """For after the threads have been joined and the exit handlers have run."""

    def __init__(self) -> None:
        self._flush_native_files: Any = None
        with suppress(ImportError):
            import ctypes

            self._flush_native_files = ctypes.CDLL(None).fflush

    def attempt(self, code: int) -> None:
        """Returns, for Python to shut down in full, in any case that is not plain."""
        if _has_a_busy_thread() or not self._flush_native_files:
            return
        # Frozen objects are not listed, so these are the task's own.
        made = gc.get_objects()
        files = [each for each in made if type(each) in _BUFFERED_FILES]
        if not _flush([sys.stdout, sys.stderr, *files]):
            return
        finalised = {kind for kind in set(map(type, made)) if hasattr(kind, "__del__") and kind not in _PLAIN_FILES}
        for each in made:
            if type(each) in finalised and not gc.is_finalized(each):
                with suppress(BaseException):
                    type(each).__del__(each)
        _flush([*files, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__])
        self._flush_native_files(None)
        os._exit(code)


def _has_a_busy_thread() -> bool:
    """A daemon thread that is not waiting for work may be using a file, and closing that would never return."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(frame.f_code is not threading.Condition.wait.__code__ for frame in frames.values())


def _flush(files: list[Any]) -> bool:
    flushed = True
    for file in files:
        try:
            file.flush()
        except ValueError:
            pass  # It is closed.
        except Exception:
            flushed = False
    return flushed
