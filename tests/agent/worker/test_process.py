"""A forked task begins and ends as a process of its own would."""

import asyncio
import gzip
import json
import sys
from types import SimpleNamespace

import pytest
from kitaru.worker.process import TaskProcess, run_task_process

from tests.agent.worker.tasks.rig import is_running, linux_only, rig_fixture, said, until  # noqa: F401
from tracegrad_agent.worker.fork_platform import forking_tasks
from tracegrad_agent.worker.invocation import NotForkable, recognise

pytestmark = linux_only

WITH_LIB = "import lib\nassert lib.preloaded() or 'ORDINARY' in os.environ\n"


def warmed(rig, source):
    """From now on, a task has `lib` preloaded and then runs the source."""
    rig.library("lib", "kept = []")
    rig.script("import lib\nsay(lib.preloaded())")
    assert rig.ask_once_learnt() == [True]
    rig.script(WITH_LIB + source)


def as_tail(ran):
    streams = {"stdout": ran.stdout, "stderr": ran.stderr}
    return "\n".join(f"{name} tail:\n{text}" for name, text in streams.items() if text)


ENDINGS = {
    "plain": "print('out'); print('err', file=sys.stderr)",
    "code": "print('unflushed', end=''); sys.exit(3)",
    "code beyond a byte": "sys.exit(259)",
    "message": "sys.exit('no such order')",
    "exception": "def fail():\n    raise ValueError('bad')\nfail()",
    "failed import": "import absent",
    "syntax error": "def",
    "exception hook": "sys.excepthook = lambda *error: print('hooked', error[2].tb_lineno)\n1 / 0",
    "exiting hook": "sys.excepthook = lambda *error: sys.exit(9)\n1 / 0",
    "interrupt": "raise KeyboardInterrupt",
    "killed": "os.kill(os.getpid(), 15)",
    "segmentation fault": "import ctypes; ctypes.string_at(0)",
    "immediate": "os._exit(7)",
    "exit handlers": "import atexit; atexit.register(print, 'last'); atexit.register(print, 'first')",
    "thread": "import threading; threading.Timer(0.1, print, ['late']).start()",
    "blocked daemon": "import threading, time\npipe = open(os.pipe()[0], 'rb')\n"
    "threading.Thread(target=lambda: pipe.read(), daemon=True).start(); time.sleep(0.05)",
    "finaliser": "class Noisy:\n    def __del__(self): print('finalised')\nnoisy = Noisy()",
    "native output": "import ctypes; ctypes.CDLL(None).printf(b'from C')",
    "full output": "os.dup2(os.open('/dev/full', os.O_WRONLY), 1); print('lost')",
    "closed descriptors": "os.closerange(3, 100); kept = [os.dup(1) for _ in range(30)]",
    "fork": "child = os.fork()\nif child: print(os.waitstatus_to_exitcode(os.wait()[1]))\nelse: sys.exit(5)",
    "warning": "import warnings; warnings.warn('careful', DeprecationWarning)",
}


def test_output_and_exit_code_are_those_of_an_ordinary_process(rig):
    warmed(rig, "")
    for name, source in ENDINGS.items():
        rig.script(WITH_LIB + source)
        ordinary = rig.run_ordinarily(ORDINARY="1")
        assert (name, *rig.run()) == (name, ordinary.returncode, as_tail(ordinary))


@pytest.mark.parametrize("ending", ["pass", "sys.exit(2)", "raise ValueError", "raise KeyboardInterrupt"])
def test_files_left_open_are_written_out(rig, ending):
    warmed(
        rig,
        "import gzip\n"
        "def refers_to_the_globals(): pass\n"
        "plain = open('plain.txt', 'w'); plain.write('plain')\n"
        "lib.kept.append(open('kept.txt', 'w')); lib.kept[0].write('kept')\n"
        "packed = gzip.open('packed.gz', 'wb'); packed.write(b'packed')\n" + ending,
    )
    rig.run()
    assert (rig.project / "plain.txt").read_text() == "plain"
    assert (rig.project / "kept.txt").read_text() == "kept"
    # An interrupted task gets Python's own shutdown, which from 3.14 closes the inner file first in any process.
    if ending != "raise KeyboardInterrupt" or sys.version_info < (3, 14):
        assert gzip.decompress((rig.project / "packed.gz").read_bytes()) == b"packed"


def test_exit_handlers_of_libraries_and_of_the_environment_run_for_each_task(rig):
    rig.write(rig.site / "startup.pth", "import atexit; atexit.register(print, 'environment')")
    rig.library("lib", "import atexit; atexit.register(print, 'library')")
    rig.script("import lib\nsay(lib.preloaded())")
    rig.ask()
    for _ in range(2):
        assert rig.run().tail.split()[2:5] == ["[true]", "library", "environment"]


@pytest.mark.parametrize(
    "arguments",
    [
        "agent.py 'two words' --flag=\"x y\"",
        "-u -X utf8 -Wignore agent.py",
        "-I agent.py",
        "-m agent x",
        "-c 'import agent' x",
    ],
)
def test_the_task_sees_what_an_ordinary_process_sees(rig, arguments):
    rig.library("lib")
    rig.script("""
        import lib, signal
        main = sys.modules["__main__"]
        say(
            lib.preloaded(), sys.argv, sys.orig_argv, sys.path, str(sys.flags), sys.executable, os.getcwd(),
            getattr(main, "__file__", None), main.__spec__ and main.__spec__.name, dict(os.environ),
            os.getpid() == os.getpgrp() == os.getsid(0), sys.stdout.seekable(), signal.set_wakeup_fd(-1),
            [str(signal.getsignal(each)) for each in (signal.SIGINT, signal.SIGCHLD, signal.SIGPIPE)],
            os.popen("ls /proc/self/fd; env | sort").read(),
        )
    """)
    variables = {"KITARU_TASK_ID": "task", "KITARU_API_TOKEN": "token", "KITARU_TASK_INPUTS": '"café\\n"'}
    rig.ask(arguments, KITARU_REPLAY_ID="of an earlier task")
    preloaded, *forked = rig.ask(arguments, **variables)
    _, *ordinary = json.loads(rig.run_ordinarily(arguments, **variables).stdout)
    assert preloaded
    assert forked == ordinary


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_task_can_use_multiprocessing(rig, method):
    rig.library("lib")
    rig.script(f"""
        import lib, multiprocessing
        def double(number): return 2 * number
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                say(lib.preloaded(), pool.map(double, [1, 2]))
    """)
    assert rig.ask_once_learnt() == [True, [2, 4]]


SLEEPER = """
import subprocess, time
say(os.getpid(), subprocess.Popen(["sleep", "60"]).pid)
open("started", "w").close()
time.sleep(60)
"""


@pytest.mark.parametrize("how", ["timeout", "cancel"])
def test_a_task_that_kitaru_ends_takes_its_children_with_it(rig, how):
    warmed(rig, SLEEPER)

    async def end():
        cancelled = asyncio.Event()
        task = asyncio.create_task(run_task_process(rig.process(timeout=1 if how == "timeout" else 60), cancelled))
        if how == "cancel":
            await until((rig.project / "started").exists)
            cancelled.set()
        return await task

    result = rig.complete(end())
    assert result.returncode is None
    rig.wait_until(lambda: not any(map(is_running, said(result))))


def test_tasks_at_the_same_time_keep_their_own_output_token_and_exit_code(rig):
    warmed(rig, "say(os.environ['KITARU_API_TOKEN']); sys.exit(int(os.environ['KITARU_API_TOKEN']))")

    async def many():
        processes = [rig.process(KITARU_API_TOKEN=str(number)) for number in range(30)]
        return await asyncio.gather(*(run_task_process(each, asyncio.Event()) for each in processes))

    assert [(each.returncode, said(each)) for each in rig.complete(many())] == [(n, [str(n)]) for n in range(30)]


@pytest.mark.parametrize(
    "command",
    [
        "python agent.py && true",
        "python agent.py $HOME",
        'python agent.py "$HOME"',
        "python agent.py *",
        "python agent.py # a comment",
        "python agent.py\ntrue",
        "python < agent.py",
        "A=b python agent.py",
        "A=/usr/bin/python python agent.py",
        "env python agent.py",
        "python -S agent.py",
        "./wrapper/python agent.py",
    ],
)
def test_other_commands_start_the_ordinary_way(rig, command, caplog):
    rig.write(rig.project / "wrapper/python", f'#!/bin/sh\nexec {rig.python} "$@"')
    (rig.project / "wrapper/python").chmod(0o755)
    rig.script("say('_tracegrad_forkserver' in sys.modules)")
    assert rig.ask(command=command) == [False]
    assert "starts the ordinary way, because" in caplog.text


@pytest.mark.parametrize(
    "command", ["uv run agent.py", "python", "python -m", "python absent.py", "python 'agent.py", ""]
)
def test_commands_that_cannot_be_forked_are_recognised(rig, command):
    rig.script("")
    with pytest.raises(NotForkable):
        recognise(command, *rig.process()[1:3])


def test_nothing_is_forked_where_that_is_unsafe(monkeypatch, tmp_path):
    async def run():
        async with forking_tasks():
            code = "import sys; sys.exit(4 if '_tracegrad_forkserver' in sys.modules else 5)"
            process = TaskProcess([sys.executable, "-c", code], str(tmp_path), {}, 20)
            return (await run_task_process(process, asyncio.Event())).returncode

    assert asyncio.run(run()) == 4
    monkeypatch.setattr("tracegrad_agent.worker.fork_platform.sys", SimpleNamespace(platform="darwin"))
    assert asyncio.run(run()) == 5
