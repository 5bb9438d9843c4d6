"""How few replays an answer takes, and what buying them one session at a time costs us."""

from benchmarks.measuring import command, seconds, show, show_ratio
from benchmarks.waiting import set_up, watched
from testkit.scene import EVALUATOR_SCRIPT, support
from testkit.turns import CANDIDATE, Turn

SESSIONS = 487


def _replays(worker, action):
    before = worker.agent_runs.total()
    action()
    return worker.agent_runs.total() - before


def retry_and_another_evaluator(bench):
    scene, project = set_up(bench, SESSIONS, support, "")
    worker = scene.worker(lambda case: Turn(error="503") if case.n in (5, 50, 400) and not case.nth else support(case))
    project.verify(code=3)
    show(f"replays to retry 3 outages in {SESSIONS}", _replays(worker, lambda: project.verify("--retry")))
    scene.kitaru.register_evaluator(scene.evaluator, EVALUATOR_SCRIPT)
    project.run(scene)
    show("replays for another evaluator version", _replays(worker, project.verify))
    worker.stop()


def fail_fast(bench):
    def agent(case):
        breaks = f"tenth {case.n % 10}" in case.prompt
        return Turn("BAD" if breaks else "GOOD", takes=0.5 * case.replay)

    scene, project = set_up(bench, SESSIONS, agent, "")
    worker, flags = scene.worker(agent), ("--fail-fast", "--fail-on", "regression")

    def candidate(rule):
        """In a checkout that remembers no regression."""
        project.candidate.write_text(f"{CANDIDATE}- {rule}\n")
        project.start_afresh(scene)

    bought = []
    for tenth in range(10):
        candidate(f"Break tenth {tenth}.")
        before = len(scene.replays())
        project.verify(*flags, code=4)
        bought.append(len(scene.replays()) - before)
    show("replays ordered to refuse a candidate that breaks a tenth, for each tenth", sorted(bought))

    def good(name, *flags):
        candidate(name)
        return watched(project, worker, *flags)[0]

    good("This one scores the baselines for the rest.")
    plain, first, second = good("A"), good("B", *flags), good("C", *flags)
    show_ratio("a good candidate with --fail-fast", first + second, plain + good("D"), "without")
    worker.stop()


def per_session(bench, size):
    """Then the commands that find an agent's sessions, or price another kind of change."""
    scene, project = set_up(bench, size, support, "- A rule of the house style.\n" * 100)
    worker = scene.worker()
    whole, after_last, gauge = watched(project, worker, "--per-session")
    show("verify --per-session", f"{whole:.1f} s in all, {after_last:.2f} s after the last replay")
    show("our share", f"{gauge.cpu_seconds:.1f} s of processor time, {gauge.megabytes} MB at most")
    ordered = {str(each.baseline_session_id): each for each in scene.replays()}
    show(
        "longest from ordering a replay to its end",
        f"{max((each.updated - each.created).total_seconds() for each in ordered.values()):.1f} s",
    )
    last = f"--agent {scene.agent} --last {size}"
    for line in (
        "verify",
        "verify --retry",
        "verify --confirm --estimate",
        f"init --yes --agent {scene.agent}",
        f"run --model small {last}",
        f"verify --model small --model tiny {last} --estimate",
    ):
        show(line.replace(scene.agent, "NAME"), f"{seconds(command(project, f'tracegrad {line}')):.2f} s")
    worker.stop()
