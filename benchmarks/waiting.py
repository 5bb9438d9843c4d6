"""How long people wait for us, beside how long they would wait for a plain script."""

import secrets
import shutil
import time

from kitaru.api_models.v1.experiment_run import ExperimentRunCreateRequest

from benchmarks.measuring import Gauge, command, median_seconds, seconds, show, show_interleaved, show_ratio
from benchmarks.plain import read_results
from testkit.project import Project, wait_for
from testkit.proxy import Proxy
from testkit.scene import EVALUATOR_SCRIPT, Scene, support
from testkit.turns import BASELINE, CANDIDATE, Tool, Turn
from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.kitaru.backend import KitaruBackend
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.reports import terminal
from tracegrad_pipeline.reports.model import Report
from tracegrad_pipeline.reports.progress import PlainObserver
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.verify import preflight
from tracegrad_pipeline.verify.proposal import resolve
from tracegrad_pipeline.verify.steps import VerificationSteps


def set_up(bench, size, agent, padding):
    scene = Scene(bench.connection)
    scene.record(size, agent, BASELINE + padding, in_order=False)
    scene.freeze()
    project = Project(bench.folder / "project", BASELINE + padding, CANDIDATE + padding)
    project.run(scene)
    return scene, project


def watched(project, worker, *flags):
    started, child = time.monotonic(), project.spawn("verify", *flags)
    gauge = Gauge(child.pid)
    printed = next(time.monotonic() for line in child.stdout if line.startswith("Verdict: REVIEW"))
    project.finish(child)
    return printed - started, printed - worker.settled_at, gauge


def _watched_afresh(scene, project, worker):
    """With no baseline scored or read yet."""
    scene.kitaru.register_evaluator(scene.evaluator, EVALUATOR_SCRIPT)
    fresh = Project(project.root / secrets.token_hex(4), project.prompt.read_text(), project.candidate.read_text())
    fresh.run(scene)
    return watched(fresh, worker)[0]


def _unwatched(scene, worker):
    """The same tasks as the watched run, baseline scoring included, timed from the worker's side."""
    (first,) = scene.runs()[:1]
    request = ExperimentRunCreateRequest(
        cohort_version_id=first.cohort_version_id,
        agent_version_id=first.agent_version_id,
        baseline_evaluation_mode="force",
    )
    started, before = time.monotonic(), worker.settled
    run = scene.connection.call(scene.client.experiments.start_run(first.experiment_id, request))
    wait_for(lambda: worker.settled - before == 3 * len(scene.sessions), 3600)
    scene.connection.call(scene.client.experiment_runs.delete(run.id))
    return worker.settled_at - started


def _collecting(scene, project):
    """What the assets do, without Dagster, from a store that holds only the baselines."""
    store, backend, observer = Store(project.root), KitaruBackend(scene.connection), PlainObserver()
    baselines = set(scene.sessions)
    for path in project.store.glob("cache/trace-*/*.json"):
        if path.stem not in baselines:
            path.unlink()

    def collect():
        work = VerificationSteps(backend, store, observer)
        cohort = work.validate(work.preflight(work.propose("run-0001", Options(), "benchmark")))
        evidence = work.follow_ups(cohort, work.results(cohort, work.first_pass(cohort)))
        terminal.render(Report(work.conclude(cohort, evidence).verification, cohort.proposal.run, store))

    return seconds(collect)


def _refusal(scene, project):
    store, backend = Store(project.root), KitaruBackend(scene.connection)
    proposal = resolve.propose(
        backend, store, store.choose_run(None), Options(), "benchmark", PlainObserver(), may_make=False
    )

    def checks():
        try:
            preflight.check(backend, proposal)
        except Refusal:
            return
        raise AssertionError("a worker is polling")

    show_interleaved(
        '"no worker is polling"',
        command(project, "tracegrad verify", 1),
        command(project, "kitaru status"),
        "kitaru status",
    )
    show("the checks themselves", f"{median_seconds(checks) * 1000:.0f} ms")


def measure(bench, size, *, long=False, against_unwatched=False):
    def agent(case):
        turn = support(case)
        # With the root span and the model calls between them, 6 nodes or 100.
        turn.tools = [Tool(args={"order": case.n, "page": page}) for page in range(49 if long else 2)]
        return turn

    scene, project = set_up(bench, size, agent, "- A rule of the house style.\n" * (1030 if long else 100))
    worker = scene.worker(agent)
    whole, after_last, gauge = watched(project, worker)
    if against_unwatched:
        # In the order A B B A, since both the machine and the growing database drift.
        alone, first, second = _unwatched(scene, worker), *(_watched_afresh(scene, project, worker) for _ in range(2))
        alone += _unwatched(scene, worker)
        show_ratio("launch to report", (first + second) / 2, alone / 2, "the run with nobody watching")
    worker.stop()
    plain = seconds(lambda: scene.connection.call(read_results(scene.client, scene.runs()[0].id)))
    show_ratio("last replay settled to report printed", after_last, plain, "the plain script")
    show_ratio("collecting a finished run", _collecting(scene, project), plain, "the plain script")
    show(
        "verify", f"{whole:.1f} s in all, {gauge.cpu_seconds:.1f} s of our processor time, {gauge.megabytes} MB at most"
    )
    show("verify again", f"{median_seconds(command(project, 'tracegrad verify')):.2f} s")
    stock = (
        "dagster asset materialize -m tracegrad_pipeline.definitions --select group:verification --partition run-0001"
    )
    again = seconds(
        lambda: project.finish(
            project.spawn(*stock.split()[1:], program="dagster", env={"DAGSTER_HOME": str(project.store / "dagster")})
        )
    )
    show("dagster asset materialize again", f"{again:.2f} s")

    project.candidate.write_text(project.candidate.read_text() + "- One more rule.\n")
    second = f"tracegrad run --prompt prompt.md --candidate candidate.md --cohort {scene.cohort}"
    show("run", f"{seconds(command(project, second)):.2f} s")
    proxy = Proxy(bench.server.url)
    estimating = seconds(
        lambda: project.finish(project.spawn("verify", "--estimate", env={"KITARU_API_URL": proxy.url}))
    )
    show(
        "second candidate, verify --estimate",
        f"{estimating:.2f} s, {sum('/full' in each for each in proxy.requests)} baselines read",
    )
    proxy.close()
    _refusal(scene, project)
    shutil.rmtree(project.root)


def doomed(bench):
    def agent(case):
        return Turn(prompt=BASELINE, takes=1 if case.replay else 0)

    scene, project = set_up(bench, 487, agent, "")
    worker = scene.worker(agent, concurrency=10)
    project.finish(project.spawn("verify"), code=3)
    worker.stop()
    show("agent runs spent on a doomed run of 487, 1 s replays, concurrency 10", worker.agent_runs.total())
