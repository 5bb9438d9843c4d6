"""What --repeat and --control make of a model that is not deterministic."""

import asyncio
import random
import re
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measuring import show
from testkit.project import Project
from testkit.scene import Scene
from testkit.turns import Case, Turn

SESSIONS, PLANTED, UNSTEADY, DRIFTED = 200, range(10), range(10, 40), range(40, 45)
SETTINGS = ([], ["--control"], ["--repeat", "3"], ["--repeat", "3", "--control"])
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _regressions(result):
    return set(result["noise"]["steady_regressed_sessions"] if result["noise"] else result["regressed_sessions"])


def _seeded(case):
    """Unsteady sessions fail half of the time, and the rest 2%. Drifted ones fail in any replay."""
    chance = random.Random(f"{case.n} {case.prompt} {case.replay} {case.nth}").random()
    planted, drifted = case.n in PLANTED and "cite" in case.prompt, case.n in DRIFTED and case.replay
    return Turn("BAD" if planted or drifted or chance < (0.5 if case.n in UNSTEADY else 0.02) else "GOOD")


def scripted(bench):
    scene = Scene(bench.connection)
    worker = scene.prepare(SESSIONS, _seeded)
    planted = {scene.sessions[n] for n in PLANTED}
    # Two checkouts, because a report keeps showing whatever its store has paid for.
    for name, settings in (("control", SETTINGS[:2]), ("repeats", SETTINGS[2:])):
        project = Project(bench.folder / name)
        project.run(scene)
        for flags in settings:
            found = _regressions(project.verify(*flags))
            show(
                " ".join(["verify", *flags]),
                f"{len(found & planted)} of {len(planted)} planted found, {len(found - planted)} false",
            )
    show("experiment runs paid for", len(scene.runs()))
    worker.stop()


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
    print(project("verify", "--repeat", "3", "--control").out)
    worker.stop()
