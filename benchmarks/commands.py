"""The offline commands, as whole processes, on a store with a long history."""

import random

from benchmarks.measuring import command, median_seconds, show, show_interleaved
from testkit.project import Project
from testkit.records import run, store_verification
from testkit.turns import CANDIDATE
from tracegrad_pipeline.store.folder import Store


def stocked_project(folder, verifications, sessions):
    project, seeded = Project(folder), random.Random(0)
    for number in range(1, verifications + 1):
        scores = [(1.0, float(seeded.random() > 0.03)) for _ in range(sessions)]
        candidate = CANDIDATE if number == verifications else f"{CANDIDATE}- Rule {number}.\n"
        answers = (
            (lambda n, side: f"The {side} answer to question {n}. " * 25)
            if number == verifications
            else (lambda *_: "")
        )
        store_verification(Store(project.root), run(f"run-{number:04d}", candidate=candidate), scores, answers)
    return project


def measure(bench):
    for verifications, sessions in ((1000, 487), (1, 5000)):
        project = stocked_project(bench.folder / str(sessions), verifications, sessions)
        print(f"\n{verifications} stored, of {sessions} sessions each")
        dagster = command(project, ["python", "-c", "import dagster"])
        for line in ("--help", "check candidate.md", "report", "apply --yes"):
            show_interleaved(line, command(project, f"tracegrad {line}"), dagster, "import dagster")
        for line in (*(f"report --format {name}" for name in ("json", "markdown", "junit", "html", "csv")), "trends"):
            show(line, f"{median_seconds(command(project, f'tracegrad {line}'), 3):.2f} s")
        for line in ("revert", "reject"):
            show(line, f"{median_seconds(command(project, f'tracegrad {line}'), 1):.2f} s")
