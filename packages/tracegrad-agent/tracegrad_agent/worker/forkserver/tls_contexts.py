"""TLS contexts made in advance. Every HTTP client makes one, and parses all the trusted certificates to do so."""

import functools
import os
import ssl
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

_MOST_CONTEXTS = 8
_SETTINGS = ("SSL_CERT_FILE", "SSL_CERT_DIR", "SSLKEYLOGFILE")


class TrustStores:
    def __init__(self) -> None:
        self.requested: list[str] = []
        self._ready: defaultdict[tuple[object, ...], list[ssl.SSLContext]] = defaultdict(list)
        self._create = ssl.create_default_context

    def prepare(self, cafiles: list[str]) -> None:
        """An empty name stands for the system's certificates."""
        # Such a context holds its log file open.
        if os.environ.get("SSLKEYLOGFILE"):
            return
        for cafile in cafiles[:_MOST_CONTEXTS]:
            with suppress(OSError):
                self._ready[_circumstances(cafile)].append(self._create(cafile=cafile or None))

    def hand_out(self) -> None:
        """Each context is given once, so a caller that changes its own affects no other."""

        @functools.wraps(self._create)
        def create_default_context(*positional: Any, **named: Any) -> ssl.SSLContext:
            cafile = named.get("cafile") or ""
            if not positional and named.keys() <= {"cafile"} and isinstance(cafile, str):
                self.requested.append(cafile)
                with suppress(OSError, IndexError):
                    return self._ready[_circumstances(cafile)].pop()
            return self._create(*positional, **named)

        ssl.create_default_context = create_default_context


def _circumstances(cafile: str) -> tuple[object, ...]:
    """All that a context depends on. The class is here because truststore replaces it."""
    status = Path(cafile or ssl.get_default_verify_paths().cafile or os.devnull).stat()
    return cafile, status.st_ino, status.st_ctime_ns, ssl.SSLContext, *map(os.environ.get, _SETTINGS)
