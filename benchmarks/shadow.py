"""Shadow replay on an agent with 10,000 production sessions."""

import httpx
from kitaru.api_models.v1.session import SessionCreateRequest

from benchmarks.measuring import command, median_seconds, seconds, show
from testkit.project import Project, wait_for
from testkit.proxy import Proxy
from testkit.scene import Scene
from tracegrad_pipeline.sandbox.processes import answers, free_port


def _get(url):
    return lambda: httpx.get(url, timeout=60).raise_for_status()


def measure(bench):
    scene, project, proxy = Scene(bench.connection), Project(bench.folder / "project"), Proxy(bench.server.url)
    old = SessionCreateRequest(agent_id=scene.agent_id, origin="recorded", status="completed", inputs="q", outputs="a")
    list(scene.connection.each(lambda _: scene.client.sessions.create(old), range(9800)))
    marked = scene.record(200, in_order=False)[::2]
    scene.mark(marked)
    project.settings(f'[replay]\nsafe_agents = ["kitaru:{scene.agent}"]')
    port = free_port()
    site, serving = f"http://127.0.0.1:{port}", project.spawn("serve", "--port", port)
    wait_for(lambda: answers(f"{site}/metrics"))
    through_proxy = {"KITARU_API_URL": proxy.url}
    for k in (5, 100):
        worker = scene.worker()
        proxy.requests.clear()
        child = project.spawn("shadow", "start", scene.agent, "-k", k, env=through_proxy)
        taken = seconds(lambda child=child: project.finish(child))
        listed = 100 * sum(each.startswith("GET /api/v1/sessions?") for each in proxy.requests)
        show(f"shadow start, K = {k}", f"{taken:.1f} s, {listed} of 10,000 sessions listed")
        worker.stop()
        report = project("shadow", "report", "--json").json
        for row in report["rows"]:
            project("shadow", "mark", row["candidate_step_id"], "correct")
        proxy.requests.clear()
        project.finish(project.spawn("shadow", "report", env=through_proxy))
        reading = median_seconds(_get(f"{site}/replays/{report['run_id']}/report"))
        show(f"report, K = {k}", f"{reading * 1000:.0f} ms, {len(proxy.requests)} requests")
    worker = scene.worker()
    form = {"step": scene.agent, "model": "other"}
    starting = seconds(lambda: httpx.post(f"{site}/ui/replays/new", data=form, follow_redirects=True, timeout=60))
    show("from Start to the batch's page, K = 20", f"{starting:.2f} s")
    wait_for(lambda: httpx.get(f"{site}/replays/batch-0003/report").json()["status"] == "completed")
    worker.stop()
    for path in (
        "/ui",
        "/ui/replays",
        f"/ui/replays/new?step={scene.agent}",
        f"/ui/replays/{report['run_id']}",
        "/metrics",
    ):
        show(path, f"{seconds(_get(site + path)):.2f} s at first, then {median_seconds(_get(site + path)):.2f} s")
    for line in ("report", "queue", f"mark {marked[0]} partial", f"queue --step {scene.agent}"):
        show(f"shadow {line.split()[0]}", f"{median_seconds(command(project, f'tracegrad shadow {line}'), 3):.2f} s")
    serving.terminate()
    project.finish(serving, code=None)
    proxy.close()
