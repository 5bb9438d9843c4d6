"""A batch as a background job of a real `tracegrad serve`."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kitaru.api_models.v1.worker import WorkerClaim, WorkerScope
from playwright.sync_api import expect

from testkit.project import wait_for
from testkit.proxy import DROP
from tests.shadow.holding import HeldAgent
from tests.web.serving import UNWELL, press, serving


@pytest.fixture
def agent(request, scene):
    with HeldAgent(free=getattr(request, "param", 1)) as held:
        yield held


@pytest.fixture
def worker(project, scene, agent):
    """Of six samples it answers one, holds the next, and leaves the others queued."""
    scene.mark(scene.record(6))
    scene.allow(project)
    return scene.worker(agent, concurrency=1)


def until_held(scene, worker):
    wait_for(lambda: worker.agent_runs.total() == 2 and len(scene.replays()) >= 3)


def ran_once_each(worker):
    return list(worker.agent_runs.values()) == [1] * 6


# With an answer to spare, the batch of one sample could end before the other's job is seen.
@pytest.mark.parametrize("agent", [0], indirect=True)
def test_overlapping_starts_share_a_batch_and_leave_the_server_free(project, scene, agent, worker):
    with serving(project) as site, ThreadPoolExecutor(50) as pool:

        def start(n):
            time.sleep(min(n, 12) * 0.03)
            return site.post(f"/steps/{scene.agent}/replay", json={"k": 1 if n == 1 else 6}).json()["run_id"]

        # More than the server has threads, and one of them for another batch.
        waiting = [pool.submit(start, n) for n in range(48)]
        try:
            wait_for(lambda: worker.running and len(site.job_ids()) == 2)
            assert "vectorstep_replay_batches_total 2.0" in site.get("/metrics", timeout=10).text
        finally:
            agent.release()
        ids = [each.result() for each in waiting]
    assert sorted(map(ids.count, set(ids))) == [1, 47]
    assert worker.agent_runs.total() == 7


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_nothing_new_starts_once_the_server_has_ended(project, scene, agent, worker, ending):
    with serving(project) as site, ThreadPoolExecutor() as pool:
        waiting = pool.submit(site.post, f"/steps/{scene.agent}/replay", json={})
        until_held(scene, worker)
        site.process.send_signal(ending)
        site.process.wait(10)
        if ending == signal.SIGINT:
            answer = waiting.result()
            assert (answer.status_code, "batch-0001 has not finished" in answer.json()["detail"]) == (503, True)
    wait_for(lambda: project("shadow", "report", "--json").json["state"] == "stopped")
    agent.release()
    wait_for(lambda: {each.status for each in scene.replays()} == {"completed", "canceled"})
    assert worker.agent_runs.total() == 2
    assert project("shadow", "start", "--batch", "batch-0001", "--json").json["awaiting_mark_count"] == 6
    assert ran_once_each(worker)


def test_ctrl_c_ends_the_server_while_kitaru_hangs(project, proxy):
    thaw = threading.Event()
    proxy.before = lambda request: thaw.wait() and DROP
    with serving(project) as site, ThreadPoolExecutor() as pool:
        try:
            pool.submit(site.get, "/ui")
            wait_for(lambda: proxy.requests)
            site.process.send_signal(signal.SIGINT)
            assert site.process.wait(10) == 130
        finally:
            thaw.set()


def test_start_mark_die_resume_cancel_and_resume_on_one_page(project, scene, proxy, agent, worker, page):
    scene.worker(scope=WorkerScope(claims=[WorkerClaim(kind="evaluator")]))  # The other's one slot is held.
    heading, progress = page.locator("#progress h2"), page.locator("#progress")
    with serving(project) as site:
        page.goto(site.url(f"/ui/replays/new?step={scene.agent}"))
        page.get_by_label("Model").fill("other")
        page.get_by_role("button", name="Start the batch").dblclick()
        expect(heading).to_have_text("Running")
        page.reload()
        expect(page).to_have_url(site.url("/ui/replays/batch-0001"))
        page.evaluate("window.neverReloaded = true")
        expect(progress).to_contain_text("1 of 6 samples done")
        press(page, "Correct")
        expect(page.locator("#candidate-accuracy")).to_have_text("100.0%")

        proxy.before = lambda request: UNWELL if request.startswith("PATCH") else None
        press(page, "Incorrect")
        expect(page.get_by_role("alert")).to_contain_text("is unwell")
        expect(page.get_by_role("button", name="Correct", exact=True)).to_have_attribute("aria-pressed", "true")
        expect(page.locator("#candidate-accuracy")).to_have_text("100.0%")
        proxy.before = lambda request: None

        until_held(scene, worker)
        (job,) = site.job_ids()
        os.kill(job, signal.SIGKILL)
        expect(heading).to_have_text("Its process has died")
        press(page, "Resume")
        expect(heading).to_have_text("Running")

        press(page, "Cancel")
        expect(heading).to_have_text("Stopping")
        agent.release()
        expect(heading).to_have_text("Cancelled")
        expect(progress).to_contain_text("2 of 6 samples done")
        assert worker.agent_runs.total() == 2

        press(page, "Resume")
        expect(progress).to_have_count(0)
        expect(page.locator("#graded")).to_have_text("1 of 6")
        assert page.evaluate("window.neverReloaded")
        assert ran_once_each(worker)
    queue = scene.connection.all(scene.client.investigations.iter())[0]
    assert (queue.name.startswith("REPLAY-batch-0001"), queue.completed_sessions) == (True, 1)


def test_the_page_says_when_the_worker_or_the_server_has_gone(project, scene, worker, page):
    worker.paused = True
    with serving(project) as site:
        started = site.post("/ui/replays/new", data={"step": scene.agent, "model": "other"})
        page.goto(site.url(started.headers["location"]))
        wait_for(lambda: len(scene.replays()) == 3)
        worker.stop()
        expect(page.locator("#progress h2")).to_have_text("Waiting for a worker", timeout=10_000)
        assert "command" not in page.locator("main").inner_text()
        scene.worker(concurrency=0)
        expect(page.locator("#progress h2")).to_have_text("Running")
        site.process.terminate()
        expect(page.get_by_role("alert")).to_contain_text("lost touch")
        expect(page.locator("#progress")).to_be_hidden()
        site.process.wait(10)
    assert [each.status for each in scene.replays()] == ["canceled"] * 3
