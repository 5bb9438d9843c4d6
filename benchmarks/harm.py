"""How often `--confirm --fail-on regression` trips on 50 sessions, for changes that do harm and for none."""

import random
from statistics import fmean

from benchmarks.measuring import show
from testkit.cohort import confirmed
from testkit.project import Project
from testkit.scene import Scene
from testkit.turns import Tool, Turn

SESSIONS, SEEDS, SEEDS_ON_A_SERVER = 50, range(9000, 9100), range(9100, 9102)
# In how many of four trials gpt-4o passed each airline task of sierra-research/tau-bench (MIT licence).
AIRLINE = [passed / 4 for passed, tasks in enumerate((14, 12, 10, 4, 10)) for _ in range(tasks)]


def _passing(before, after):
    def letter(n, side, chance):
        rate = after if side == "candidate" else before
        return "G" if chance() < (rate[n] if isinstance(rate, list) else rate) else "B"

    return letter


def _wandering(share):
    """A replay of either side misses a tool call this often."""
    return lambda n, side, chance: "M" if side != "recording" and chance() < share else "GB"[chance() > 0.9]


# Each gives a letter of testkit/cohort.py.
CHANGES = {
    "100% to 60%": _passing(1, 0.6),
    "100% to 80%": _passing(1, 0.8),
    "95% to 75%": _passing(0.95, 0.75),
    "the airline's rates, halved": _passing(AIRLINE, [each / 2 for each in AIRLINE]),
    "30% of replays crash": lambda n, side, chance: "C" if side == "candidate" and chance() < 0.3 else "G",
    "a fifth leave their recordings": lambda n, side, chance: "M" if side == "candidate" and n % 5 == 0 else "G",
    "90%, unchanged": _passing(0.9, 0.9),
    "the airline's rates, unchanged": _passing(AIRLINE, AIRLINE),
    "90%, unchanged, and 15% of replays miss a call": _wandering(0.15),
}


def _show(name, runs):
    trips, passes = zip(*runs, strict=True)
    show(name, f"tripped {sum(trips)} times in {len(runs)}, for {fmean(passes):.2f} passes")


def _on_the_rules(letter, seed):
    chance = random.Random(seed).random
    cohort, passes = confirmed(SESSIONS, lambda n, side: letter(n, side, chance))
    return bool(cohort.tripped), passes


def rules(_):
    for name, letter in CHANGES.items():
        _show(name, [_on_the_rules(letter, seed) for seed in SEEDS])


def _on_a_server(bench, letter, seed):
    def agent(case):
        side = "recording" if not case.replay else "candidate" if "cite" in case.prompt else "baseline"
        drawn = letter(case.n, side, random.Random(f"{seed} {case.n} {side} {case.nth}").random)
        tools = [Tool("never_recorded")] * (drawn == "M")
        return Turn("BAD" if drawn == "B" else "GOOD", tools, error="boom" if drawn == "C" else None)

    scene = Scene(bench.connection)
    worker, project = scene.prepare(SESSIONS, agent), Project(bench.folder / scene.agent)
    project.run(scene)
    ran = project("verify", "--confirm", "--fail-on", "regression", code=None)
    worker.stop()
    return ran.code == 4, worker.agent_runs.total() / SESSIONS


def server(bench):
    """The in-process worker scripts the outcomes."""
    for name in ("100% to 60%", "100% to 80%", "30% of replays crash", "90%, unchanged"):
        _show(name, [_on_a_server(bench, CHANGES[name], seed) for seed in SEEDS_ON_A_SERVER])
