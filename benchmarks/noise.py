"""What --confirm, --repeat and --control make of a model that is not deterministic."""

import asyncio
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

from benchmarks.measuring import show
from testkit.cohort import confirmed
from testkit.project import Project
from testkit.scene import Scene
from testkit.turns import BASELINE, CANDIDATE, Case, Turn

SESSIONS, PLANTED, UNSTEADY, DRIFTED = 200, range(10), range(10, 40), range(40, 45)
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _regressions(result):
    return set(result["noise"]["steady_regressed_sessions"] if result["noise"] else result["regressed_sessions"])


def _seeded(seed):
    def agent(case):
        """Unsteady sessions fail half of the time, and the rest 2%. Drifted ones fail in any replay."""
        chance = random.Random(f"{seed} {case.n} {case.prompt} {case.replay} {case.nth}").random()
        planted, drifted = case.n in PLANTED and "cite" in case.prompt, case.n in DRIFTED and case.replay
        return Turn("BAD" if planted or drifted or chance < (0.5 if case.n in UNSTEADY else 0.02) else "GOOD")

    return agent


def _tried(bench, seed, settings):
    """For each setting in turn, on a cohort of its own: the planted regressions found, the false ones, the passes."""
    scene = Scene(bench.connection)
    scene.record(SESSIONS, _seeded(seed), in_order=False)
    scene.freeze()
    worker, planted = scene.worker(_seeded(seed)), {scene.sessions[n] for n in PLANTED}
    project, figures = Project(bench.folder / scene.agent), []
    project.run(scene)
    for flags in settings:
        found = _regressions(project.verify(*flags))
        figures.append((len(found & planted), len(found - planted), worker.agent_runs.total() / SESSIONS))
    worker.stop()
    return figures


def _show(settings, seeds):
    for flags, figures in zip(settings, zip(*seeds, strict=True), strict=True):
        found, false, passes = map(fmean, zip(*figures, strict=True))
        show(
            f"{' '.join(['verify', *flags])}, {len(seeds)} seeds",
            f"{found:.2f} of {len(PLANTED)} found, {false:.2f} false, {passes:.2f} passes",
        )


def _confirmed_by_the_rules(seed):
    """The same draws as a server would give, in a fraction of the time."""
    agent, drawn = _seeded(seed), Counter()

    def draw(n, side):
        prompt = CANDIDATE if side == "candidate" else BASELINE
        drawn[n, side] += 1
        return agent(Case(f"question {n}", prompt, replay=side != "recording", nth=drawn[n, side] - 1)).answer[0]

    cohort, passes = confirmed(SESSIONS, draw)
    found = set(map(int, cohort.result.noise.steady_regressed_sessions))
    return [(len(found & set(PLANTED)), len(found - set(PLANTED)), passes)]


def confirming(_):
    _show([["--confirm"]], [_confirmed_by_the_rules(seed) for seed in range(20)])


def scripted(bench):
    for settings, seeds in (([[]], 20), ([["--repeat", "3"], ["--repeat", "3", "--control"]], 3)):
        _show(settings, [_tried(bench, seed, settings) for seed in range(seeds)])


def real_model(bench):
    """The answers are sampled from a real model; the in-process worker records them. Needs torch and transformers."""
    from transformers import pipeline, set_seed

    set_seed(0)
    generate, one_at_a_time = pipeline("text-generation", REAL_MODEL), ThreadPoolExecutor(1)
    sums = [(a, b) for a in range(2, 8) for b in range(3, 8)]
    baseline, candidate = "Answer with the number alone.", "Greet the user warmly, and then answer."

    def agent(case):
        a, b = sums[case.n]
        messages = [{"role": "system", "content": case.prompt}, {"role": "user", "content": f"What is {a} + {b}?"}]
        said = generate(messages, max_new_tokens=16, do_sample=True, temperature=0.8)[0]["generated_text"][-1][
            "content"
        ]
        return Turn({"said": said, "sum": str(a + b)}, model=REAL_MODEL, cost=None)

    def score(evaluator, output, params):
        right = output["sum"] in re.findall(r"\d+", output["said"])
        return [{"name": "quality", "score": float(right), "passed": right}]

    scene, project = Scene(bench.connection), Project(bench.folder / "project", baseline, candidate)
    recorded = [agent(Case(f"question {n}", baseline)) for n in range(len(sums))]
    scene.record(len(sums), lambda case: recorded[case.n], baseline)
    scene.freeze()
    worker = scene.worker(
        lambda case: asyncio.wrap_future(one_at_a_time.submit(agent, case)), score=score, concurrency=2
    )
    project.run(scene)
    for flags in (["--confirm"], ["--repeat", "3", "--control"]):
        print(project("verify", *flags).out)
        show("passes so far", f"{worker.agent_runs.total() / len(sums):.2f}")
    worker.stop()
