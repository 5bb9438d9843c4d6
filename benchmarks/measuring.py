"""Clocks and printing."""

import os
import statistics
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from testkit.project import BIN
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.sandbox.server import KitaruServer


@dataclass
class Bench:
    server: KitaruServer
    connection: Connection
    folder: Path


def seconds(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started


def median_seconds(action, times=5):
    return statistics.median(seconds(action) for _ in range(times))


def command(project, line, code=0):
    program, *arguments = line if isinstance(line, list) else line.split()

    def run():
        ran = subprocess.run([BIN / program, *arguments], cwd=project.root, capture_output=True)
        assert ran.returncode == code, ran.stderr

    return run


def show(name, value):
    print(f"{name}: {value}", flush=True)


def show_ratio(name, ours, theirs, against):
    show(name, f"{ours / theirs:.3f} of {against} ({ours:.2f} s, {theirs:.2f} s)")


def show_interleaved(name, ours, theirs, against, times=7):
    """In turns, so that a slow spell of the machine falls on both."""
    pairs = [(seconds(ours), seconds(theirs)) for _ in range(times)]
    show_ratio(name, *map(statistics.median, zip(*pairs, strict=True)), against)


class Gauge:
    """A child's peak memory and processor time, read from Linux's /proc while it lives."""

    def __init__(self, pid):
        self.megabytes = self.cpu_seconds = 0
        threading.Thread(target=self._read, args=(Path(f"/proc/{pid}"),), daemon=True).start()

    def _read(self, process):
        with suppress(OSError, IndexError):
            while True:
                self.megabytes = int((process / "status").read_text().split("VmHWM:")[1].split()[0]) // 1024
                self.cpu_seconds = sum(map(int, (process / "stat").read_text().split()[13:15])) / os.sysconf(
                    "SC_CLK_TCK"
                )
                time.sleep(0.05)
