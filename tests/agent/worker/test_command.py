"""`tracegrad-agent worker` against a real Kitaru server."""

import secrets
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from kitaru.api_models.v1.agent import AgentCreateRequest
from kitaru.api_models.v1.agent_version import AgentVersionCreateRequest, RunSpec
from kitaru.api_models.v1.evaluation import EvaluationBatchCreateRequest
from kitaru.api_models.v1.evaluator import EvaluatorCreateRequest, EvaluatorVersionCreateRequest
from kitaru.api_models.v1.filter import FilterCondition
from kitaru.api_models.v1.plugin import ScriptPluginSource
from kitaru.api_models.v1.session import SessionListParams
from kitaru.api_models.v1.session_run import SessionRunCreateRequest

from tests.agent.worker.tasks.rig import linux_only
from tracegrad_agent.worker.command import main
from tracegrad_pipeline.sandbox.processes import Service
from tracegrad_pipeline.sandbox.server import KitaruServer

AGENT = Path(__file__).with_name("tasks") / "agent.py"
WORKER = [sys.executable, "-m", "tracegrad_agent.worker"]
EVALUATOR = b"""
import sys
PRELOADED = "sched" in sys.modules
import sched
from kitaru.task.evaluator import EvaluationResult

def evaluate(view):
    return EvaluationResult(name="preloaded", score=PRELOADED)
"""


def wait_for(value):
    deadline = time.monotonic() + 60
    while not (found := value()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Agent:
    def __init__(self, connection, folder):
        self.connection, self.call, self.client = connection, connection.call, connection.client
        self.name = f"forked-{secrets.token_hex(4)}"
        self.id = self.call(self.client.agents.create(AgentCreateRequest(name=self.name))).id
        run_spec = RunSpec(command=shlex.join([sys.executable, str(AGENT)]), working_dir=str(folder))
        self.version = self.call(
            self.client.agents.create_version(self.id, AgentVersionCreateRequest(run_spec=run_spec))
        )

    def start(self, inputs):
        request = SessionRunCreateRequest(agent_version_id=self.version.id, inputs=inputs, name=f"asked-{inputs}")
        return self.call(self.client.session_runs.create(request))

    def task_of(self, job):
        wait_for(lambda: self.call(self.client.jobs.get(job.id)).status not in ("pending", "running"))
        (task,) = self.connection.all(self.client.jobs.iter_tasks(job.id))
        return task

    def sessions(self):
        ours = SessionListParams(filter=FilterCondition(field="agent_id", op="eq", value=str(self.id)))
        listed = self.connection.all(self.client.sessions.iter(ours))
        return [self.call(self.client.sessions.get(session.id)) for session in listed]

    def registered_worker(self):
        return next(each for each in self.connection.all(self.client.workers.iter()) if each.name == self.name)


@pytest.fixture
def agent(connection, tmp_path):
    made = Agent(connection, tmp_path)
    yield made
    # A stopped worker counts as live for a minute, which would mislead the next user of the server.
    connection.call(connection.client.workers.delete(made.registered_worker().id))


@contextmanager
def running_worker(server, agent, folder, *options, **settings):
    settings = {"POLL_INTERVAL": "0.05", "BLOB_CACHE_ROOT": str(folder / "blobs"), "NAME": agent.name} | settings
    env = server.environment() | {f"KITARU_WORKER_{name}": value for name, value in settings.items()}
    claims = ["--claim", f"agent={agent.version.id}", "--claim", "evaluator"]
    worker = Service([*WORKER, *claims, *options], log=folder / "worker.log", env=env)
    try:
        worker.wait_until(lambda: "Registered worker" in worker.log.read_text())
        yield worker
    finally:
        worker.stop()


@linux_only
def test_agents_and_evaluators_are_forked_and_kitaru_hears_how_they_end(server, agent, tmp_path):
    call, client = agent.call, agent.client
    evaluator = call(client.evaluators.create(EvaluatorCreateRequest(name=agent.name)))
    source = ScriptPluginSource(blob_id=call(client.blobs.upload(EVALUATOR)).id, entrypoint="evaluate")
    call(client.evaluators.create_version(evaluator.id, EvaluatorVersionCreateRequest(source=source)))

    with running_worker(server, agent, tmp_path, "--heartbeat-interval", "0.2") as worker:
        assert [agent.task_of(agent.start(inputs)).status for inputs in ("first", "second")] == ["completed"] * 2
        sessions = agent.sessions()
        assert {each.inputs: each.outputs["preloaded"] for each in sessions} == {"first": False, "second": True}

        requests = [
            EvaluationBatchCreateRequest(input_session_ids=[each.id], evaluators=[{"evaluator": agent.name}])
            for each in sessions
        ]
        assert [agent.task_of(call(client.evaluations.create(each))).result[0]["score"] for each in requests] == [0, 1]

        assert agent.task_of(agent.start("fail")).error == (
            "Agent process exited with code 1.\n\nstdout tail:\nlooking for the order\n\nstderr tail:\nno such order\n"
        )

        hanging = agent.start("hang")
        wait_for((tmp_path / "hanging").exists)
        call(client.jobs.cancel(hanging.id))
        assert agent.task_of(hanging).status == "canceled"
    assert worker.process.returncode == 130
    assert "Traceback" not in worker.log.read_text()


def test_options_override_variables_and_a_second_signal_cancels(server, agent, tmp_path):
    options = ["--metadata", "zone=b", "--selector", "team=support, billing"]
    with running_worker(server, agent, tmp_path, *options, METADATA='{"zone": "a", "rack": "7"}') as worker:
        registered = agent.registered_worker()
        assert registered.metadata == {"zone": "b", "rack": "7"}
        assert [claim.agent_version_id for claim in registered.scope.claims] == [agent.version.id, None]
        assert [(each.key, each.values) for each in registered.scope.selectors] == [("team", ["support", "billing"])]

        hanging = agent.start("hang")
        wait_for((tmp_path / "hanging").exists)
        worker.process.send_signal(signal.SIGTERM)
        wait_for(lambda: "Draining 1 running task" in worker.log.read_text())
        worker.process.send_signal(signal.SIGTERM)
        assert worker.process.wait(20) == 143
    assert agent.task_of(hanging).status == "canceled"


def test_the_server_and_credentials_of_kitaru_login_are_used(postgres, tmp_path):
    password = secrets.token_hex(8)
    with KitaruServer(postgres, tmp_path, {"AUTH_SCHEME": "local", "DEFAULT_ACCOUNT_PASSWORD": password}) as server:
        env = {name: value for name, value in server.environment().items() if name != "KITARU_API_URL"}

        def run(*command, typed=None):
            return subprocess.run(command, env=env, input=typed, capture_output=True, text=True)

        refused = run(*WORKER, "--server", server.url)
        assert refused.returncode == 1
        assert refused.stderr.endswith("rejected the credentials. Set a valid KITARU_API_KEY, or run `kitaru login`.\n")

        kitaru = Path(sys.executable).with_name("kitaru")
        login = run(kitaru, "login", server.url, "--username", "default", "--password-stdin", typed=password)
        assert login.returncode == 0, login.stderr
        worked = run(*WORKER, "--timeout", "0.1")
        assert worked.returncode == 0
        assert "Registered worker" in worked.stderr


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        ("", {}, "No Kitaru server is set. Pass --server URL"),
        ("--server localhost:8000", {}, "as http://HOST:PORT"),
        ("--concurrency 0", {}, "--concurrency: Input should be greater than or equal to 1."),
        ("--poll-interval 0", {}, "--poll-interval: Input should be greater than 0."),
        ("--claim agents", {}, "--claim agents: give agent, evaluator"),
        ("--claim agent --claim agent", {}, "claims must be unique"),
        ("--selector team", {}, "--selector team: give it as KEY=VALUE."),
        ("--selector {", {}, "give JSON such as"),
        ("--metadata =1", {}, "--metadata =1: give it as KEY=VALUE."),
        ("", {"CONCURRENCY": "many"}, "KITARU_WORKER_CONCURRENCY: Input should be a valid integer"),
        ("", {"SCOPE": "agent"}, "KITARU_WORKER_SCOPE and KITARU_WORKER_METADATA take JSON."),
        ("--claim agent", {"ID": "0" * 32}, "KITARU_WORKER_ID fixes what is claimed."),
    ],
)
def test_bad_input_is_explained(options, variables, message, monkeypatch, capsys):
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    for name, value in variables.items():
        monkeypatch.setenv(f"KITARU_WORKER_{name}", value)
    assert main(["worker", *options.split()]) == 1
    assert message in capsys.readouterr().err


def test_a_server_that_does_not_answer_is_explained():
    # Bound but not listening, so the port is ours and refuses.
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        ran = subprocess.run([*WORKER, "--server", address], capture_output=True, text=True)
    assert ran.returncode == 1
    assert ran.stderr.startswith(f"tracegrad-agent: Kitaru at {address} does not answer")


def test_a_missing_extra_is_explained():
    code = "import runpy, sys; sys.modules['pydantic_settings'] = None; runpy.run_module(%r, run_name='__main__')"
    ran = subprocess.run([sys.executable, "-c", code % WORKER[-1]], capture_output=True, text=True)
    assert ran.stderr == "tracegrad-agent: Kitaru's worker is not installed. Install it: pip install 'kitaru[worker]'\n"
