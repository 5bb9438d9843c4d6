"""Fork servers fail, are replaced and end, and no task runs twice."""

import asyncio
import os
import signal
from pathlib import Path

import pytest
from kitaru.worker.process import run_task_process

from tests.agent.worker.tasks.rig import is_running, linux_only, open_rig, parent_of, rig_fixture, said, until  # noqa: F401
from tracegrad_agent.worker.fork_platform import MOST_FORK_SERVERS

pytestmark = linux_only

# It leaves a line for each run, and waits to be released if it is told to.
AGENT = """
import lib, time
with open("runs", "a") as runs:
    print(os.environ["KITARU_TASK_ID"], os.getpid(), file=runs)
while os.environ["KITARU_TASK_ID"] == "held" and not os.path.exists("released"):
    time.sleep(0.01)
say(lib.preloaded(), os.getppid())
sys.exit(6 if os.environ["KITARU_TASK_ID"] == "held" else 0)
"""


def warm_server(rig):
    rig.library("lib")
    rig.script(AGENT)
    preloaded, server = rig.ask_once_learnt()
    assert preloaded
    return server


def runs_of(rig, task):
    lines = (line.split() for line in (rig.project / "runs").read_text().splitlines())
    return [int(pid) for name, pid in lines if name == task]


def run_held(rig, meanwhile):
    async def run():
        task = asyncio.create_task(run_task_process(rig.process(KITARU_TASK_ID="held"), asyncio.Event()))
        await until(lambda: runs_of(rig, "held"))
        await meanwhile()
        (rig.project / "released").touch()
        return await task

    return rig.complete(run())


def test_a_killed_server_is_replaced_and_keeps_what_was_learnt(rig):
    server = warm_server(rig)
    for attempt in range(4):
        os.kill(server, signal.SIGKILL)
        killed, (preloaded, server) = server, rig.ask(KITARU_TASK_ID=f"after-{attempt}")
        assert preloaded
        assert server != killed
        assert len(runs_of(rig, f"after-{attempt}")) == 1


def test_a_running_task_outlives_its_server_with_its_true_exit_code(rig):
    server = warm_server(rig)

    async def kill():
        os.kill(server, signal.SIGKILL)
        await until(lambda: not is_running(server))

    assert run_held(rig, kill).returncode == 6
    assert len(runs_of(rig, "held")) == 1


def test_a_task_whose_exit_code_nobody_can_learn_is_killed_and_not_run_again(rig):
    server = warm_server(rig)

    async def kill():
        for pid in (parent_of(server), server):
            os.kill(pid, signal.SIGKILL)
        await until(lambda: not is_running(*runs_of(rig, "held")))

    assert run_held(rig, kill).returncode == -signal.SIGKILL
    assert rig.ask()[0]
    assert len(runs_of(rig, "held")) == 1


def test_a_task_is_not_run_twice_by_a_server_that_answers_too_late(rig, monkeypatch):
    server = warm_server(rig)
    monkeypatch.setattr("tracegrad_agent.worker.server_handle._FORK_SECONDS", 0.3)
    os.kill(server, signal.SIGSTOP)
    assert rig.ask(KITARU_TASK_ID="late")[1] != server
    os.kill(server, signal.SIGCONT)
    rig.wait_until(lambda: not is_running(server))
    assert len((rig.project / "runs").read_text().splitlines()) == 3


def test_tasks_that_arrive_with_the_first_are_forked_without_waiting_for_its_model(rig):
    rig.library("lib")
    rig.script("""
        import lib, socket, time
        if os.environ["KITARU_TASK_ID"] == "first":
            with socket.create_server(("127.0.0.1", 0)) as model:
                socket.create_connection(model.getsockname())
                while not os.path.exists("released"):
                    time.sleep(0.01)
        say(lib.preloaded())
    """)

    async def run():
        first, *others = (
            asyncio.create_task(run_task_process(rig.process(KITARU_TASK_ID=name), asyncio.Event()))
            for name in ("first", "second", "third")
        )
        results = await asyncio.gather(*others)
        (rig.project / "released").touch()
        return [await first, *results]

    assert list(map(said, rig.complete(run()))) == [[False], [True], [True]]


def test_a_task_does_not_wait_long_for_a_slow_import(rig, monkeypatch):
    rig.library("lib", "import sys, time\nif not hasattr(sys.modules['__main__'], 'say'): time.sleep(60)")
    rig.script(AGENT)
    rig.ask()
    monkeypatch.setattr("tracegrad_agent.worker.program._WAIT_SECONDS", 0.3)
    assert rig.ask()[0] is False


@pytest.mark.parametrize(
    ("startup", "reason"),
    [
        ("import os, sys; 'boot.py' in sys.argv[0] and os._exit(1)", "its fork server ended as it started"),
        (
            "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
            "this Python starts a thread",
        ),
    ],
)
def test_tasks_start_the_ordinary_way_when_no_server_can(rig, startup, reason, caplog):
    rig.write(rig.site / "startup.pth", startup)
    rig.library("lib")
    rig.script(AGENT)
    assert [rig.ask()[0] for _ in range(4)] == [False] * 4
    assert len((rig.project / "runs").read_text().splitlines()) == 4
    assert caplog.text.count(f"starts the ordinary way for 5 minutes, because {reason}") == 1


def test_servers_are_bounded_and_one_that_is_dropped_lets_its_task_finish(rig):
    servers = [warm_server(rig)]

    async def run_other_versions():
        for version in range(MOST_FORK_SERVERS + 1):
            result = await run_task_process(rig.process(VERSION=str(version)), asyncio.Event())
            servers.append(said(result)[1])
        await until(lambda: not any(map(is_running, servers[:2])))

    assert run_held(rig, run_other_versions).returncode == 6
    assert list(map(is_running, servers[2:])) == [True] * MOST_FORK_SERVERS


def test_nothing_is_left_when_the_worker_ends(tmp_path):
    descriptors = set(Path("/proc/self/fd").iterdir())
    with open_rig(tmp_path) as rig:
        server = warm_server(rig)
        keeper = parent_of(server)
    assert not is_running(server)
    assert not Path(f"/proc/{keeper}").exists()
    assert set(Path("/proc/self/fd").iterdir()) <= descriptors
