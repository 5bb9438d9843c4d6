"""`tracegrad demo`: the real commands, on a real server that lasts as long as the tour."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from tracegrad_pipeline.errors import Refusal, TracegradError
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.kitaru.shadow import KitaruShadow
from tracegrad_pipeline.sandbox.demo import seed_data
from tracegrad_pipeline.sandbox.postgres import running_postgres
from tracegrad_pipeline.sandbox.processes import LOOPBACK, Service, answers, free_port
from tracegrad_pipeline.sandbox.server import KitaruServer
from tracegrad_pipeline.shadow.labels import ProductionSession

_TRACEGRAD = [sys.executable, "-m", "tracegrad_pipeline"]
_REPORT = "tracegrad-demo-report.html"
_SHADOW_SAMPLES = 6


def _narrate(text: str) -> None:
    print(f"\n== {text}", flush=True)


def _tracegrad(project: Path, line: str, expect: tuple[int, ...] = (0,)) -> None:
    print(f"\n$ tracegrad {line}", flush=True)
    if (code := subprocess.call([*_TRACEGRAD, *shlex.split(line)], cwd=project)) not in expect:
        raise TracegradError(f"The demo stopped: that command exited with {code}.")


def _verify(project: Path) -> None:
    tool_log = project / "tool-calls.log"
    tool_log.write_text("")
    _narrate("The model rewords its searches. The sessions suggest a rule for that, and the project has it.")
    _tracegrad(project, "tools")
    _narrate("The prompt is a template with each customer's name. The candidate adds three rules to it.")
    _tracegrad(project, "verify --prompt prompt.md --candidate candidate.md", expect=(0, 3))
    _narrate(
        f"The agent's tools log each real call. During those replays they logged {len(tool_log.read_text().split())}."
    )
    _tracegrad(project, f"report --format html --output {_REPORT}")
    _narrate(f"The report is in {shutil.copy(project / _REPORT, Path.cwd())}")

    _narrate("Now the candidate is edited by hand. That text was never verified, so the gate refuses it.")
    candidate = project / "candidate.md"
    verified = candidate.read_text()
    candidate.write_text(verified + "- Sign off with a joke.\n")
    _tracegrad(project, "apply --yes", expect=(1,))
    candidate.write_text(verified)


def _shadow(project: Path, kitaru: KitaruShadow, sessions: list[ProductionSession]) -> None:
    _narrate(f"Shadow replay tries a new template on {_SHADOW_SAMPLES} marked sessions. The demo scripted those marks.")
    seed_data.label_sessions(kitaru, sessions[:_SHADOW_SAMPLES])
    _tracegrad(project, "shadow start support --template template.j2")


def _keep(stack: ExitStack, server: KitaruServer, project: Path) -> None:
    addresses = {"Kitaru": server.url}
    for title, command, path in (("Dagster", "ui", ""), ("Shadow replay", "serve", "/ui")):
        port = free_port()
        log = server.folder / f"{command}.log"
        service = Service([*_TRACEGRAD, command, "--port", str(port)], log=log, env=os.environ, cwd=project)
        stack.callback(service.stop)
        addresses[title] = f"http://{LOOPBACK}:{port}{path}"
        service.wait_until(partial(answers, addresses[title]))
    _narrate("These stay up until Ctrl-C:")
    for title, address in addresses.items():
        print(f"{title}: {address}")
    exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in server.client_env.items())
    print(
        f"\nTo try commands in another terminal:\ncd {shlex.quote(str(project))}; export {exports}",
        flush=True,
    )
    with suppress(KeyboardInterrupt):
        threading.Event().wait()


def tour(*, keep: bool, model: str | None) -> None:
    if not all(map(find_spec, ("kitaru_pydantic_ai", "asyncpg", "tracegrad_agent"))):
        raise Refusal(
            "The demo needs the Kitaru server, PydanticAI and tracegrad-agent. "
            "In a clone, run: pip install '.[demo]' ./packages/tracegrad-agent"
        )
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tracegrad-demo-")))
        project = shutil.copytree(
            Path(__file__).with_name("project"), folder / "project", copy_function=shutil.copyfile
        )
        _narrate("Starting PostgreSQL and Kitaru on loopback.")
        server = stack.enter_context(KitaruServer(stack.enter_context(running_postgres()), folder))
        sandboxed = server.environment()
        os.environ.clear()
        os.environ.update(sandboxed)
        kitaru = KitaruShadow(stack.enter_context(Connection()))
        described = f"the model {model}" if model else "a scripted model (--model takes a real one)"
        _narrate(f"Recording a PydanticAI support agent with {described}.")
        sessions = seed_data.record_cohort(kitaru, project, model)
        # Only its own agent, so that with --keep it leaves yours to your worker.
        stack.enter_context(server.worker(only_agent_version=kitaru.agent_version_id(seed_data.AGENT)))
        _verify(project)
        _shadow(project, kitaru, sessions)
        if keep:
            _keep(stack, server, project)
        else:
            _narrate("Done. The links above end with this server; `tracegrad demo --keep` leaves it up.")
