"""Seeing which environment variables an import reads."""

import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

# Stands for every variable, when a module has listed their names. No real name holds "=".
ANY_VARIABLE = "="


@contextmanager
def watching_variables(on_read: Callable[[str], None]) -> Iterator[None]:
    """Changes the class of `os.environ`, so that `from os import environ` is watched as well."""
    plain: Any = os._Environ

    class Watched(os._Environ[Any]):
        def __getitem__(self, name: Any) -> Any:
            on_read(os.fsdecode(name))
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[Any]:
            on_read(ANY_VARIABLE)
            return super().__iter__()

    os.environ.__class__ = os.environb.__class__ = Watched
    try:
        yield
    finally:
        os.environ.__class__ = os.environb.__class__ = plain


def native_libraries() -> set[str]:
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    return {line[line.index("/") :] for line in lines if ".so" in line and "/" in line}


def named_in(libraries: Iterable[str], variables: list[str]) -> set[str]:
    """Native code's `getenv` cannot be watched, but it needs the variable's name as a string in the library."""
    # Native settings have a prefix. A bare word such as DEBUG is in many libraries for other reasons.
    variables = [name for name in variables if "_" in name]
    named: set[str] = set()
    for library in libraries if variables else ():
        with (
            suppress(OSError, ValueError),
            Path(library).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            named.update(name for name in variables if content.find(b"\0%b\0" % os.fsencode(name)) >= 0)
    return named
