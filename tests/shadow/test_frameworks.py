"""Shadow replay through the real frameworks, adapters and worker. Only the model is scripted."""

import pytest

from testkit.endpoint import Asked
from testkit.lab import NEW, OLD, sorted_requests

ORDER, HANDOFF = 'get_order {"order": 1}', "transfer_to_orders {}"


def label(lab, *checks):
    lab.scene.allow(lab.project, *checks)
    for session in lab.scene.sessions:
        lab.project("shadow", "mark", session, "incorrect")


def start(lab, *arguments, code=0):
    return lab.project("shadow", "start", lab.scene.agent, *arguments, "--json", code=code)


def endings(printed):
    rows = sorted(printed.json["rows"], key=lambda row: row["number"])
    return [row["reason"] or row["candidate_summary"] for row in rows]


def test_a_graph_with_a_rendered_prompt_is_one_bucket_and_gets_each_sessions_values(lab):
    lab.install("langgraph_agent", "graph").record(f"1: {ORDER}", f"2: again; {ORDER}", f"333: {ORDER}")
    label(lab)
    (lab.project.root / "new.txt").write_text(f"You are the support agent of a shop. {NEW}. It is {{time}}.")
    refused = start(lab, "--template", "new.txt", code=1).err
    assert ("'time' is undefined" in refused, "--prompt or --base" in refused) == (True, True)
    assert lab.endpoint.requests == []

    lab.edit()
    edited = ("--template", "agent.py", "--base", "main")
    assert endings(start(lab, *edited, "--tools", "recorded")) == ["GOOD 1", "GOOD 2", "GOOD 333"]
    lab.assert_faithful()
    assert endings(start(lab, *edited, "--model", "gpt-4o-mini")) == ["GOOD 1", "GOOD 2", "GOOD 333"]
    assert {each["model"] for each in lab.endpoint.requests} == {"gpt-4o-mini"}
    assert (lab.effects.count("get_order"), lab.effects.count("checkpoint")) == (3, 0)
    assert "mail_the_answer" not in lab.effects


@pytest.mark.parametrize(
    ("agent", "shape", "wrapper"),
    [("pydantic_ai", "plain", "KitaruAgent"), ("openai_agents", "text", "KitaruRunner")],
)
def test_a_live_replay_ends_with_its_run_even_where_nothing_shows_the_adapter(lab, agent, shape, wrapper):
    lab.install(f"{agent}_agent", shape).import_from("kitaru_")
    lab.record(f"1: {ORDER}")
    lab.edit(
        f"from kitaru_{agent} import {wrapper}", f"import tracegrad_agent.{agent} as ours\n{wrapper} = ours.{wrapper}"
    )
    label(lab)
    assert (endings(start(lab))[0].count("BAD 1"), lab.effects) == (1, ["get_order"])


def test_a_template_reaches_its_own_agent_behind_a_handoff(lab):
    lab.install("openai_agents_agent", "structured").record(f"1: {HANDOFF}; {ORDER}", "2: triage answers")
    label(lab, """checks = [{type = "expression", expression = "output.answer"}]""")
    template = lab.project.root / "orders.txt"
    template.write_text(f"You handle orders. {NEW} for the customer, on their ticket.")
    assert endings(start(lab, "--template", "orders.txt", "--tools", "recorded")) == [
        '{"answer": "GOOD 1"}',
        "it never reached the prompt that is edited",
    ]
    triage = "You send each question to whoever can answer it."
    assert [Asked(each).system for each in lab.endpoint.take()] == [triage, *[template.read_text()] * 2]
    assert lab.effects == []

    template.write_text("Cite everything.")
    assert "nothing shows whose prompt the template is" in start(lab, "--template", "orders.txt", code=1).err


def test_what_kitarus_own_adapter_cannot_replay_is_refused_with_the_import_to_change(lab):
    lab.install("openai_agents_agent", "structured").import_from("kitaru_")
    lab.record(f"1: {HANDOFF}; {ORDER}")
    lab.scene.allow(lab.project, """checks = [{type = "expression", expression = "output.answer"}]""")
    # A check that judged the placeholder would have labelled the session.
    assert "No production session is labelled" in start(lab, code=1).err
    label(lab)
    for tools, cause in (("recorded", "takes no history"), ("live", "only a placeholder")):
        refused = start(lab, "--tools", tools, code=1).err
        assert (cause in refused, "from tracegrad_agent.openai_agents import KitaruRunner" in refused) == (True, True)
    assert (lab.endpoint.requests, lab.effects) == ([], [])


def test_a_graph_on_kitarus_own_adapter_is_sent_no_override(lab):
    lab.install("langgraph_agent", "graph").import_from("kitaru_")
    lab.edit(" for {customer}. It is {time}.", ".")
    lab.edit("checkpointer=Threads(), ", "")
    lab.record(f"1: {ORDER}")
    label(lab)
    assert endings(start(lab)) == ["BAD 1"]
    assert sorted_requests(lab.endpoint.take()[:1]) == sorted_requests(lab.recorded[:1])
    assert "from tracegrad_agent.langgraph import" in start(lab, "--model", "gpt-4o-mini", code=1).err


@pytest.mark.parametrize(
    ("agent", "shape", "wrapper"),
    [
        ("pydantic_ai", "instructions", "KitaruAgent"),
        ("langgraph", "graph", "KitaruGraphRunner"),
        ("openai_agents", "structured", "KitaruRunner"),
    ],
)
def test_where_nothing_shows_the_adapter_kitarus_own_fails_before_any_live_call(lab, agent, shape, wrapper):
    lab.install(f"{agent}_agent", shape).import_from("kitaru_")
    lab.edit(f"from kitaru_{agent} import {wrapper}", f'{wrapper} = __import__("kitaru_{agent}").{wrapper}')
    lab.git("commit", "-am", "An import that cannot be read")
    lab.record(f"1: {HANDOFF}; {ORDER}").edit()
    label(lab)
    (reason,) = endings(start(lab, "--template", "agent.py", "--base", "main", code=3))
    assert f"from tracegrad_agent.{agent} import {wrapper}" in reason
    assert (lab.endpoint.requests, lab.effects) == ([], [])


def test_an_input_that_changed_fails_its_sample(lab):
    lab.install("langgraph_agent", "graph").record(f"1: {ORDER}")
    label(lab)
    lab.edit("SystemMessage(rules(state)), *", 'SystemMessage(rules(state)), HumanMessage("It is a sale day."), *')
    (reason,) = endings(start(lab, code=3))
    assert reason.startswith("the input was not the recorded one")
    assert "It is a sale day." in reason


def test_the_steps_template_gives_the_values_of_a_typed_one(lab):
    lab.install("langgraph_agent", "graph").record(f"1: {ORDER}", f"33: {ORDER}")
    today = f"You are the support agent of a shop. {OLD} for {{customer}}. It is {{time}}.\n"
    (lab.project.root / "rules.txt").write_text(today)
    (lab.project.root / "new.txt").write_text(today.replace(OLD, NEW))
    label(lab, 'template = "rules.txt"')
    assert endings(start(lab, "--template", "new.txt", "--tools", "recorded")) == ["GOOD 1", "GOOD 33"]
    lab.assert_faithful()
