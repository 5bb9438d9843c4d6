"""Reworded and new tool calls, through the real frameworks, adapters and worker. Only the model is scripted."""

import json
import time
import tomllib

import pytest

from testkit.endpoint import Asked, Reply, follow_the_question

LONG = "Steel " * 400


def step(sign, tool, **arguments):
    return f"{sign}{tool} {json.dumps(arguments)}"


def question(number, *steps):
    return f"{number}: {'; '.join(steps)}"


def searches(sign, *queries):
    return [step(sign, "search", query=query) for query in queries]


QUESTIONS = [
    question(1, *searches("", "oil prices")),
    question(2, *searches("-", "oil prices", "wheat harvest"), *searches("+", "the harvest of wheat", "price of oil")),
    question(
        3,
        *(step("", "status", order=1, reason=reason) for reason in ("first look", "after paying")),
        step("-", "status", order=1, reason="has it left"),
        step("+", "status", order=1, reason="is it on its way"),
    ),
    question(4, step("-", "refund", name="Ada", amount=5), step("+", "refund", name="nobody", amount=-5)),
    question(5, *searches("-", "oil prices"), *searches("+", "cafeteria menu")),
    question(6, *searches("-", LONG), *searches("+", LONG.upper())),
]


def results_shown(requests):
    """By question, what the model was last shown."""
    shown = [(asked.said[-1], asked.results_after(asked.said[-1])) for asked in map(Asked, requests)]
    return {int(said.partition(":")[0]): results for said, results in shown}


@pytest.mark.parametrize("framework", ["pydantic_ai", "langgraph", "openai_agents"])
def test_the_rules_that_init_writes_answer_a_model_that_rewords(lab, framework):
    project = lab.install("searching_agent", framework).record(*QUESTIONS).project
    assert "has rules for" in project("init", "--agent", lab.scene.agent, "--yes", "--starter", "none").out
    rules = {
        "refund": {"fold": ["name"], "stub": {"status": "queued", "to": "", "id": 0}},
        "search": {"near": ["query"]},
        "status": {"ignore": ["reason"]},
    }
    assert tomllib.loads((project.root / "tracegrad.toml").read_text())["tools"] == rules
    assert tomllib.loads(project("tools").out)["tools"] == rules

    lab.edit()
    result = lab.verify("--no-confirm")
    shown = results_shown(lab.endpoint.take())
    assert shown[2] == ["About wheat harvest.", "About oil prices."]
    assert shown[3] == ["unpaid", "paid", "shipped"]
    assert json.loads(shown[4][0]) == rules["refund"]["stub"]
    assert (shown[5], shown[6], lab.effects) == ([], [f"About {LONG}."], [])
    assert [row["kind"] or row["outcome"] for row in lab.rows] == [*["improved"] * 4, "TOOL_HISTORY_MISS", "improved"]
    assert (result["exact_counts"]["improved"], result["assisted_counts"]["improved"], result["remedies"]) == (1, 4, [])
    calls = {each["number"]: each for each in result["assisted_calls"]}
    assert [each["answered_by"] for each in calls.values()] == ["near", "loose", "stub", "loose"]
    assert (calls[4]["arguments"], calls[4]["recorded_arguments"]) == ({"name": "nobody", "amount": -5}, None)
    assert (calls[2]["arguments"]["query"], calls[2]["recorded_arguments"]["query"]) == ("price of oil", "oil prices")

    for format_ in ("text", "markdown", "html", "junit"):
        assert "(4 assisted)" in project("report", "--format", format_).out
    assert "the harvest of wheat" in project("report").out
    assert 'refund(name="nobody", amount=-5) got the stub' in lab.rows[3]["assisted_calls"].replace(
        'amount=-5, name="nobody"', 'name="nobody", amount=-5'
    )
    assert not [word for word in ("nobody", "wheat") if word in project("report", "--format", "markdown").out]
    project("apply", "--yes")
    counts = "5 improved (4 assisted), 0 regressed, 1 of 6 diverged; 1 exact, 4 assisted"
    assert counts in project("check", "agent.py").out
    assert counts in (project.root / "agent.py.receipt.json").read_text()

    project.start_afresh(None)
    assert (lab.verify("--no-confirm"), lab.endpoint.requests) == (result, [])


def test_researchers_that_run_side_by_side_keep_their_own_results(lab):
    def first_comes_last_in_a_replay(asked):
        time.sleep(0.3 * (asked.said[-1].startswith("1") == ("cite" in asked.system)))
        return follow_the_question(asked)

    topics = [
        question(1, *searches("-", "oil prices"), *searches("+", "price of oil")),
        question(2, *searches("-", "cafeteria menu"), *searches("+", "menu of the cafeteria")),
    ]
    lab.endpoint.script = first_comes_last_in_a_replay
    lab.install("searching_agent", "langgraph").record(" | ".join(topics)).edit()
    lab.project.settings('[tools.search]\nignore = ["query"]')
    assert lab.verify()["assisted_counts"]["improved"] == 1
    assert results_shown(lab.endpoint.take()) == {1: ["About oil prices."], 2: ["About cafeteria menu."]}


def test_an_assisted_move_is_confirmed_only_against_the_baseline_under_the_same_rules(lab):
    def upset_by_a_stub(asked):
        if any('""' in result for result in asked.results_after(asked.said[-1])):
            return Reply("BAD")
        reply = follow_the_question(asked)
        # Once it has been recorded, the model wanders in the first session under either prompt.
        if reply.calls and lab.scene.sessions and asked.said[-1].startswith("1"):
            return Reply(calls=[("refund", {"name": "Ada", "amount": 6})])
        return reply if reply.calls else Reply("GOOD")

    asks = step("-", "refund", name="Ada", amount=5), step("+", "refund", name="Ada", amount=7)
    lab.endpoint.script = upset_by_a_stub
    lab.install("searching_agent", "pydantic_ai").record(question(1, *asks), question(2, *asks)).edit()
    lab.project.settings('[tools.refund]\nstub = { to = "" }')
    assert lab.verify("--repeat", "2")["noise"]["unconfirmed_sessions"] == lab.scene.sessions
    noise = lab.verify("--confirm")["noise"]
    assert (noise["flaky_sessions"], noise["steady_regressed_sessions"]) == tuple([each] for each in lab.scene.sessions)

    lab.project.settings('[tools.refund]\nstub = { to = "you" }')
    assert len(lab.verify(code=3)["diverged_sessions"]) == 2
    assert lab.verify("--retry")["assisted_counts"]["unchanged"] == 2
