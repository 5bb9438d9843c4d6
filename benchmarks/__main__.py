"""python -m benchmarks [SECTION ...]; all but real-model by default."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import commands, noise, pages, paying, shadow, waiting, worker
from benchmarks.measuring import Bench
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.sandbox.postgres import running_postgres
from tracegrad_pipeline.sandbox.server import KitaruServer

SECTIONS = {
    "20": lambda bench: waiting.measure(bench, 20),
    "487": lambda bench: waiting.measure(bench, 487, against_unwatched=True),
    "long": lambda bench: waiting.measure(bench, 60, long=True),
    "5000": lambda bench: waiting.measure(bench, 5000),
    "per-session-20": lambda bench: paying.per_session(bench, 20),
    "per-session-5000": lambda bench: paying.per_session(bench, 5000),
    "retry": paying.retry_and_another_evaluator,
    "fail-fast": paying.fail_fast,
    **{f"worker-{name}": partial(worker.measure, framework=name) for name in worker.FRAMEWORKS},
    "doomed": waiting.doomed,
    "commands": commands.measure,
    "pages": pages.measure,
    "shadow": shadow.measure,
    "noise": noise.scripted,
    "real-model": noise.real_model,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    chosen = parser.parse_args().sections or list(SECTIONS)[:-1]
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"no section is named {', '.join(unknown)}")
    for name in chosen:
        # A database each, so that no section is slowed by another's rows.
        with (
            tempfile.TemporaryDirectory() as folder,
            running_postgres() as postgres,
            KitaruServer(postgres, Path(folder)) as server,
        ):
            sandboxed = server.environment()
            os.environ.clear()
            os.environ.update(sandboxed)
            print(f"\n## {name}", flush=True)
            with Connection() as connection:
                SECTIONS[name](Bench(server, connection, Path(folder)))


main()
