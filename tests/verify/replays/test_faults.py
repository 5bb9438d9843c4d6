"""A server, a proxy or a disk that misbehaves."""

import errno
import os
import shutil
import signal
import time
from contextlib import ExitStack

import pytest
from kitaru.api_models.v1.api_key import ApiKeyCreateRequest, ApiKeyUpdateRequest

from testkit.project import wait_for
from testkit.proxy import DROP
from testkit.scene import Scene
from testkit.turns import Tool, Turn
from tracegrad_pipeline.errors import BackendUnavailable
from tracegrad_pipeline.kitaru.backend import KitaruBackend
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.sandbox.processes import free_port
from tracegrad_pipeline.sandbox.server import KitaruServer

HTML = (200, "text/html", b"<html>Please sign in</html>")


def test_bad_answers_while_watching_are_waited_out(project, scene, proxy):
    scene.prepare()
    project.run(scene)
    faults = iter(
        [(429, "text/plain", b""), (500, "text/plain", b"oops"), HTML, DROP, (502, *HTML[1:]), (200, "", b"{")]
    )
    proxy.before = lambda request: next(faults, None) if "/experiment-runs/" in request else None
    ran = project("verify", "--json")
    assert (ran.json["status"], next(faults, "all used")) == ("completed", "all used")
    assert "Trying for up to 300 s" in ran.err


def test_a_short_step_waits_out_a_bad_answer(project, scene, proxy):
    scene.prepare()
    project.run(scene)
    faults = iter([(500, "text/plain", b"oops")])
    proxy.before = lambda request: next(faults, None) if request.endswith("/full") else None
    assert project.verify()["status"] == "completed"
    assert next(faults, "used") == "used"


def test_a_server_that_stays_away_ends_resumably(project, scene, proxy):
    scene.prepare()
    project.settings("[kitaru]\npatience_seconds = 0.5")
    project.run(scene)
    proxy.before = lambda request: HTML if "/experiment-runs/" in request else None
    said = project("verify", code=1).err
    assert "HTML page" in said
    assert "the same command resumes" in said
    project("apply", "--yes", code=1)
    proxy.before = lambda request: None
    project.verify()
    assert len(scene.runs()) == 1


def test_a_time_out_is_a_server_that_does_not_answer(proxy):
    proxy.before = lambda request: time.sleep(0.5)
    with Connection(timeout_seconds=0.05) as connection, pytest.raises(BackendUnavailable, match="ReadTimeout"):
        KitaruBackend(connection).server()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("", "kitaru login"),
        ("localhost:8000", "not an address"),
        ("http://me:hunter2@127.0.0.1:{port}", "does not answer"),
    ],
)
def test_no_usable_server(project, monkeypatch, url, message):
    monkeypatch.setenv("KITARU_API_URL", url.format(port=free_port()))
    said = project.run(None, "--cohort", "any", code=1).err
    assert message in said
    assert "hunter2" not in said


def test_a_full_disk_mid_run_loses_nothing(project, scene, monkeypatch):
    scene.prepare()
    project.run(scene)
    real_fsync = os.fsync

    def full_once_the_run_exists(descriptor):
        if scene.runs():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real_fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_once_the_run_exists)
        assert "No space left on device" in project("verify", code=1).err
    project("apply", "--yes", code=1)
    project.verify()
    assert len(scene.runs()) == 1


@pytest.mark.dagster
def test_cut_files_are_read_again_or_named(project, scene):
    scene.prepare()
    project.run(scene)
    result = project.verify()
    for path in [*project.store.glob("cache/*/*.json"), *project.store.glob("verification/*.json")]:
        path.write_text("{")
    assert project.verify() == result
    (ledger,) = project.store.glob("ledger/*.json")
    ledger.write_text("{")
    assert f"{ledger} is damaged" in project("verify", code=1).err
    ledger.unlink()
    for damage in ("telemetry: [", "- a list", "telemetry: {enabled: 7}"):
        (project.store / "dagster/dagster.yaml").write_text(damage)
        assert "dagster.yaml cannot be used" in project("verify", "--retry", code=1).err
    (project.store / "dagster/dagster.yaml").unlink()
    (project.store / "dagster/history/runs.db").write_text("cut short" * 100)
    assert "Dagster's database failed" in project("verify", "--retry", code=1).err
    shutil.rmtree(project.store / "dagster")
    assert project.verify() == result
    assert len(scene.runs()) == 1


def test_a_server_with_authentication_a_restart_and_a_key_that_expires(project, postgres, tmp_path, monkeypatch):
    settings = {"AUTH_SCHEME": "local", "DEFAULT_ACCOUNT_PASSWORD": "a-test-password"}
    with KitaruServer(postgres, tmp_path, settings) as server, ExitStack() as stack:
        monkeypatch.setenv("KITARU_API_URL", server.url)
        anonymous = stack.enter_context(Connection())
        admin = anonymous.client.with_token(
            anonymous.call(anonymous.client.auth.login("default", "a-test-password")).access_token
        )
        lasting, expiring = (anonymous.call(admin.api_keys.create(ApiKeyCreateRequest(name=name))) for name in "ab")
        monkeypatch.setenv("KITARU_API_KEY", lasting.key)
        scene = Scene(stack.enter_context(Connection()))
        worker = scene.prepare()
        stack.callback(worker.stop)
        worker.paused = True
        project.run(scene)
        said = [
            project.finish(project.spawn("verify", env={"KITARU_API_KEY": key}), code=1).err
            for key in ("KITKEY_wrong", f"{lasting.key}\n")
        ]
        by_token = project.spawn("verify", env={"KITARU_API_TOKEN": "expired"})
        assert "KITARU_API_TOKEN is set" in project.finish(by_token, code=1).err
        assert scene.experiments() == []

        child = project.spawn("verify", env={"KITARU_API_KEY": expiring.key})
        wait_for((project.store / "runs/run-0001/pipeline-assets/experiment_run.json").exists)
        server.service.stop(signal.SIGKILL)
        server.start()
        time.sleep(1)
        assert child.poll() is None
        anonymous.call(admin.api_keys.update(expiring.id, ApiKeyUpdateRequest(active=False)))
        said.append(project.finish(child, code=1).err)
        assert all("KITARU_API_KEY" in each and "Traceback" not in each for each in said)
        project("apply", "--yes", code=1)

        worker.paused = False
        assert project.verify()["status"] == "completed"
        assert len(scene.runs()) == 1
    written = b"".join(path.read_bytes() for path in project.root.rglob("*") if path.is_file()) + "".join(said).encode()
    assert not [key for key in (lasting.key, expiring.key) if key.encode() in written]


def test_a_proxys_404_hides_no_live_tool_and_is_no_deleted_run(project, scene, proxy):
    scene.prepare(2, lambda case: Turn(tools=[Tool(live=case.n == 0)]))
    project.run(scene)
    faults = {"/full": [(404, *HTML[1:])] * 2, "/experiment-runs/": [(404, "text/plain", b"404 page not found")]}

    def before(request):
        waiting = [left for part, left in faults.items() if part in request and left and scene.runs()]
        return waiting[0].pop() if waiting else None

    proxy.before = before
    assert "ran for real" in project.verify(code=3)["reason"]
    assert not any(faults.values())


def test_a_rerun_that_fails_to_store_its_result_is_resumed(project, scene):
    scene.prepare(2)
    project.run(scene)
    project.verify()
    shutil.rmtree(project.store / "excerpts")
    (project.store / "excerpts").touch()
    assert "Cannot write" in project("verify", "--rerun", code=1).err
    (project.store / "excerpts").unlink()
    project.verify("--rerun")
    assert len(scene.runs()) == 2


def test_a_verification_of_a_newer_format_is_never_overwritten(project, scene):
    scene.prepare(2)
    project.run(scene)
    project.verify()
    (stored,) = project.store.glob("verification/*.json")
    stored.write_text(newer := '{"format_version": 9}')
    assert "Upgrade" in project("verify", code=1).err
    assert stored.read_text() == newer


def test_the_paid_request_is_not_repeated_without_end(project, scene, proxy):
    scene.prepare(2).paused = True
    project.run(scene)
    nothing = (200, "application/json", b'{"items": [], "next_cursor": null}')
    proxy.after = lambda request: nothing if request.startswith("GET /api/v1/experiment-runs?") else None
    assert "does not list" in project("verify", code=1).err
    assert len(scene.runs()) <= 3
