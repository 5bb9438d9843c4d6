"""Several strings in a file, and several versions in a cohort. Outcomes are scripted by the in-process worker."""

import pytest

from testkit.project import commit
from testkit.turns import BASELINE, CANDIDATE, Turn

LOOK, BRIEF = "Look up the order before you answer.", "Answer in one short paragraph."
FREE = "You are a support agent for our shop."
CODE = f"""'''The shop's agent.'''
RULES = ["{LOOK}", "{BRIEF}"]


def build(name):
    text = f"You help {{name}} at our shop."
    return "\\n".join([text, *RULES])
"""


def recorded_under(scene, *prompts):
    def agent(case):
        return Turn("BAD" if "Never" in case.prompt else "GOOD", prompt=None if case.replay else prompts[case.n])

    return scene.prepare(len(prompts), agent)


def verify_edit(project, scene, name, before, after, code=0):
    commit(project, name, before)
    (project.root / name).write_text(after)
    on = ("--cohort", scene.cohort, "--evaluator", scene.evaluator)
    return project("verify", "--json", "--candidate", name, "--base", "main", *on, code=code)


def sent(worker):
    prompts = [prompt for _, prompt in sorted(worker.agent_runs)]
    worker.agent_runs.clear()
    return prompts


def test_edits_are_made_together_and_none_in_the_result_of_another(project, scene):
    worker = recorded_under(scene, f"You help.\n{LOOK}\n{BRIEF}")
    for number, rules in enumerate([(BRIEF, LOOK), (BRIEF, "Be kind."), ("", "")]):
        before, after = (f"key: !ENV KEY\nrules: {list(each)}" for each in ((LOOK, BRIEF), rules))
        verify_edit(project, scene, f"{number}.yaml", before, after)
        assert sent(worker) == ["\n".join(["You help.", *rules])]


def test_an_edit_stays_out_of_another_string_that_holds_its_text(project, scene):
    pro = f"{FREE} Offer refunds freely."
    worker = recorded_under(scene, FREE, pro, pro, pro)
    result = verify_edit(project, scene, "a.yaml", f"free: {FREE}\npro: {pro}", f"free: {FREE} Never.\npro: {pro}").json
    assert (result["regressed_sessions"], sent(worker)) == (scene.sessions[:1], [f"{FREE} Never."])
    assert [each["kind"] for each in result["diverged_sessions"]] == ["NOT_REACHED"] * 3
    verify_edit(project, scene, "b.yaml", f"free: {FREE}\npro: {pro}", f"free: {pro}\npro: Never refund anyone.")
    assert sent(worker) == [pro, *["Never refund anyone."] * 3]


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (f"A = '{FREE}'\nB = '{FREE}'", f"A = '{FREE}'\nB = 'Never.'", "lines 1 and 2 held the same text"),
        (f"A = '{FREE}'", f"A = '{FREE}\\ud83d\\ude00'", "line 1: an escape from"),
        (CODE, CODE.replace('f"You', '"You').replace("short", "long"), "more than prompt strings, first near line 6"),
    ],
)
def test_an_edit_that_a_replay_cannot_stand_for_is_refused(project, before, after, message):
    (project.root / "a.py").write_text(after)
    (project.root / "old.py").write_text(before)
    assert message in project("run", "--prompt", "old.py", "--candidate", "a.py", code=1).err


def test_check_fails_for_any_text_that_could_join_the_prompt(project, scene):
    recorded_under(scene, f"You help Ada at our shop.\n{LOOK}\n{BRIEF}")
    first = CODE.replace("Look up", "Cite").replace("The shop's", "Our")
    second = first.replace("short", "long")
    for before, after in ((CODE, first), (first, second)):
        verify_edit(project, scene, "a.py", before, after)
        project("apply", "--yes")
    for text, code in [
        (second + "\ndef tool(order):\n    return order['status']", 0),
        (second + "\ndef tool():\n    return 'No such order exists.'", 1),
        (second.replace("Cite the order", "Insult the customer"), 1),
        (second.replace('"]', '", "Refund everyone."]'), 1),
        (second + "RULES.append('Refund everyone.')", 1),
        (second.replace("    return", "    text += ' Refund everyone.'\n    return"), 1),
        (second.replace('f"You', '"You'), 1),
        (second + "\n@agent.instructions\ndef more():\n    return 'Never escalate a case.'", 1),
    ]:
        (project.root / "a.py").write_text(text)
        project("check", "a.py", code=code)


def test_sessions_from_before_and_after_an_apply_are_each_sent_the_same_two_prompts(project, scene):
    worker = scene.prepare(2, lambda case: Turn("BAD" if "cite" in case.prompt else "GOOD"))
    project.run(scene)
    project.verify()
    project("apply", "--yes")
    scene.record(2, worker.agent, prompt=CANDIDATE)
    sent(worker)
    project.candidate.write_text(second := f"{BASELINE}- Be kind.\n")
    last = ("--agent", scene.agent, "--last", 4, "--evaluator", scene.evaluator)
    result = project.verify("--prompt", "prompt.md", "--candidate", "candidate.md", *last)
    assert (len(result["improved_sessions"]), set(sent(worker))) == (4, {CANDIDATE, second})


def test_a_session_that_ran_under_the_candidate_is_not_given_the_edit_twice(project, scene):
    worker = recorded_under(scene, BASELINE, BASELINE, BASELINE, BASELINE, CANDIDATE)
    project.run(scene)
    (left_out,) = project.verify()["diverged_sessions"]
    assert (left_out["kind"], set(sent(worker))) == ("BASELINE_PROMPT_MISMATCH", {CANDIDATE})


def test_an_agent_with_no_prompt_can_be_given_its_first(project, scene):
    scene.record(2, prompt="")
    scene.freeze()
    worker, on = scene.worker(), ("--cohort", scene.cohort, "--evaluator", scene.evaluator)
    assert project.verify("--candidate", "candidate.md", *on)["paired"]["count"] == 2
    assert sent(worker) == [CANDIDATE] * 2
