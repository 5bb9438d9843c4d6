"""A whole `tracegrad verify` on Kitaru's worker and on ours, beside the same calls in a plain loop."""

import resource
import secrets
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measuring import seconds, show
from testkit.project import Project
from testkit.scene import Scene
from testkit.turns import CANDIDATE
from tracegrad_pipeline.sandbox.processes import Service

AGENTS = Path(__file__).with_name("agents")
FRAMEWORKS = ("pydantic_ai", "langgraph", "openai_agents")


def _recorded(bench, framework, questions):
    """A project whose agent has been recorded, with nothing scored or read yet."""
    project = Project(bench.folder / secrets.token_hex(4))
    script = [sys.executable, str(AGENTS / f"{framework}_agent.py")]
    scene = Scene(bench.connection, shlex.join(script), working_dir=str(project.root))
    scene.kitaru.register_evaluator(scene.evaluator, (AGENTS / "evaluator.py").read_bytes())
    subprocess.run([*script, scene.version_id, *questions], cwd=project.root, check=True)
    project.settings(f'[kitaru]\nagent = "{scene.agent}"\nlast = {len(questions)}\nevaluator = "{scene.evaluator}"')
    return project


def _verify(project, size):
    """The timed work: the whole command, in a checkout that has no store yet."""
    result = project.finish(
        project.spawn("verify", "--prompt", "prompt.md", "--candidate", "candidate.md", "--json")
    ).json
    assert result["paired"]["count"] == size, result


@contextmanager
def _worker(bench, module, concurrency):
    """A new one, so that what ours spends on learning is part of its time."""
    log = bench.folder / f"{module}-{secrets.token_hex(4)}.log"
    settings = {"CONCURRENCY": concurrency, "POLL_INTERVAL": 0.2, "BLOB_CACHE_ROOT": bench.folder / "blobs"}
    env = bench.server.environment() | {f"KITARU_WORKER_{name}": str(value) for name, value in settings.items()}
    worker = Service([sys.executable, "-m", module], log=log, env=env)
    try:
        worker.wait_until(lambda: "Registered worker" in log.read_text())
        yield
    finally:
        worker.stop()


def _children_processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _on_worker(bench, module, concurrency, framework, questions):
    """The wait, and the processor time of verify, the worker and its tasks. The two turns share nothing."""
    project = _recorded(bench, framework, questions)
    before = _children_processor_seconds()
    with _worker(bench, module, concurrency):
        waited = seconds(lambda: _verify(project, len(questions)))
    return waited, _children_processor_seconds() - before


def _in_a_plain_loop(bench, framework, questions):
    folder = bench.folder / f"plain-{secrets.token_hex(4)}"
    folder.mkdir()
    (folder / "prompt.md").write_text(CANDIDATE)
    command = [sys.executable, AGENTS / "plain_loop.py", f"{framework}_agent", *questions]
    return seconds(lambda: subprocess.run(command, cwd=folder, check=True))


def measure(bench, framework, size=120, concurrency=3):
    questions = [f"Where is order {number}" for number in range(size)]
    theirs, their_processor = _on_worker(bench, "kitaru.worker", concurrency, framework, questions)
    ours, our_processor = _on_worker(bench, "tracegrad_agent.worker", concurrency, framework, questions)
    name = f"{framework}, {size} sessions, concurrency {concurrency}"
    show(name, f"{theirs / ours:.1f} times as fast as on Kitaru's worker ({ours:.1f} s, {theirs:.1f} s)")
    show(
        "processor time of verify, the worker and its tasks",
        f"{their_processor / our_processor:.1f} times less ({our_processor:.1f} s, {their_processor:.1f} s)",
    )
    show("the same agent and evaluator in one plain loop", f"{_in_a_plain_loop(bench, framework, questions):.1f} s")
