"""python -m benchmarks [SECTION ...]; by default, all that need no model or file from elsewhere."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import commands, harm, noise, pages, paying, sampled_model, shadow, trajectories, waiting, worker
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
    "confirming": noise.confirming,
    "harm": harm.rules,
    "harm-server": harm.server,
}


def _pair(text):
    recorded, played = text.split(":")
    return int(recorded), int(played)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join([*SECTIONS, "real-model"]))
    parser.add_argument("--trajectories", metavar="FILE", help="record and replay this file's trials")
    parser.add_argument("--played", metavar="FILE", help="take the replays' trials from another file")
    parser.add_argument("--pairs", nargs="+", type=_pair, metavar="RECORDED:PLAYED", help="all by default")
    parser.add_argument("--sampled-model", metavar="URL", help="verify on the model at this local /v1 address")
    given, asked = parser.parse_args(), {}
    if given.trajectories:
        files = {"recorded_file": given.trajectories, "played_file": given.played}
        asked["trajectories"] = partial(trajectories.measure, **files, pairs=given.pairs)
    if given.sampled_model:
        asked["sampled-model"] = partial(sampled_model.measure, address=given.sampled_model)
    sections, chosen = SECTIONS | asked | {"real-model": noise.real_model}, [*given.sections, *asked] or list(SECTIONS)
    if unknown := set(chosen) - set(sections):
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
                sections[name](Bench(server, connection, Path(folder)))


main()
