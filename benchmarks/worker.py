"""The same replays and scores on Kitaru's worker and on ours, beside the same calls in a plain loop."""

import resource
import secrets
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from kitaru.api_models.v1.agent import AgentCreateRequest
from kitaru.api_models.v1.agent_version import AgentVersionCreateRequest, RunSpec
from kitaru.api_models.v1.cohort import CohortCreateRequest
from kitaru.api_models.v1.cohort_version import CohortVersionCreateRequest
from kitaru.api_models.v1.evaluator import EvaluatorCreateRequest, EvaluatorVersionCreateRequest
from kitaru.api_models.v1.experiment import ExperimentCreateRequest
from kitaru.api_models.v1.experiment_run import ExperimentRunCreateRequest
from kitaru.api_models.v1.filter import FilterCondition
from kitaru.api_models.v1.plugin import ScriptPluginSource
from kitaru.api_models.v1.session import SessionListParams

from benchmarks.measuring import seconds, show
from testkit.turns import BASELINE, CANDIDATE
from tracegrad_pipeline.sandbox.processes import Service

AGENTS = Path(__file__).with_name("agents")
FRAMEWORKS = ("pydantic_ai", "langgraph", "openai_agents")


class Subject:
    """A registered agent with its recorded sessions as a cohort, and an evaluator, all under one name."""

    def __init__(self, bench, script, questions):
        call, client = bench.connection.call, bench.connection.client
        self.name = f"support-{secrets.token_hex(4)}"
        self.folder = bench.folder / self.name
        self.folder.mkdir()
        (self.folder / "prompt.md").write_text(BASELINE)
        (self.folder / "candidate.md").write_text(CANDIDATE)

        command = [sys.executable, str(script)]
        run_spec = RunSpec(command=shlex.join(command), working_dir=str(self.folder))
        self.agent_id = call(client.agents.create(AgentCreateRequest(name=self.name))).id
        self.version_id = call(
            client.agents.create_version(self.agent_id, AgentVersionCreateRequest(run_spec=run_spec))
        ).id
        subprocess.run([*command, str(self.version_id), *questions], cwd=self.folder, check=True)

        recorded = SessionListParams(filter=FilterCondition(field="agent_id", op="eq", value=str(self.agent_id)))
        sessions = [session.id for session in bench.connection.all(client.sessions.iter(recorded))]
        assert len(sessions) == len(questions)
        cohort = call(client.cohorts.create(CohortCreateRequest(name=self.name, agent_id=self.agent_id)))
        members = CohortVersionCreateRequest(add_session_ids=sessions)
        self.cohort_version_id = call(client.cohorts.create_version(cohort.id, members)).id

        evaluator = call(client.evaluators.create(EvaluatorCreateRequest(name=self.name)))
        blob = call(client.blobs.upload((AGENTS / "evaluator.py").read_bytes()))
        source = ScriptPluginSource(blob_id=blob.id, entrypoint="evaluate")
        call(client.evaluators.create_version(evaluator.id, EvaluatorVersionCreateRequest(source=source)))


def _verify(bench, subject, framework):
    """The timed work: replay every session under the candidate, and score both sides."""
    call, client = bench.connection.call, bench.connection.client
    history = {"type": "history", "scope": "cohort_version", "on_miss": "fail"}
    experiment = ExperimentCreateRequest(
        name=subject.name,
        agent_id=subject.agent_id,
        override={"system_prompt": CANDIDATE},
        # Kitaru's adapter for OpenAI Agents refuses history as the default.
        tool_policy={"default": {"type": "passthrough"} if framework == "openai_agents" else history},
        evaluators=[{"evaluator": subject.name}],
    )
    request = ExperimentRunCreateRequest(
        cohort_version_id=subject.cohort_version_id,
        agent_version_id=subject.version_id,
        baseline_evaluation_mode="force",
    )
    run = call(client.experiments.start_run(call(client.experiments.create(experiment)).id, request))
    while run.ended_at is None:
        time.sleep(0.25)
        run = call(client.experiment_runs.get(run.id))
    assert run.status == "completed", run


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
    """The wait, and the processor time of the worker with its tasks. Nothing is reused from the other worker's turn."""
    subject = Subject(bench, AGENTS / f"{framework}_agent.py", questions)
    before = _children_processor_seconds()
    with _worker(bench, module, concurrency):
        waited = seconds(lambda: _verify(bench, subject, framework))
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
        "processor time of the worker and its tasks",
        f"{their_processor / our_processor:.1f} times less ({our_processor:.1f} s, {their_processor:.1f} s)",
    )
    show("the same agent and evaluator in one plain loop", f"{_in_a_plain_loop(bench, framework, questions):.1f} s")
