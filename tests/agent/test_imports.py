"""Imported traces, replayed through the real frameworks, adapters and worker. Only the model is scripted.

Each trace is written here as Kitaru's importers leave it, and goes in through the call that they use.
"""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid4

import pytest
from kitaru.task.importer import ImportedNode, ImportedSession, ingest_session

from testkit.endpoint import Asked
from testkit.lab import NEW, OLD
from testkit.scene import Scene
from testkit.turns import Turn

ORDER = 'get_order {"order": 1}'
RULES = "You are the support agent of a shop. Look up the order before you answer."
PREAMBLE = "You are one of several agents who work together at a shop."
EARLIER = [("user", "1: hello"), ("assistant", "BAD 1")]


def span(inputs, kind="span", name="step", **fields):
    return {"node_type": kind, "name": name, "inputs": inputs, "outputs": None, "attributes": {}} | fields


def tool(name, inputs, outputs):
    return span(inputs, "tool_call", name, tool_name=name, outputs=outputs)


def model_call(inputs, system, user):
    return span(inputs, "llm_call", system_prompt_selector=system, input_text_selector=user, model="gpt-4o")


def as_parts(*said, system=RULES, more=()):
    """OpenTelemetry's form, in which PydanticAI reaches Langfuse."""
    messages = [{"role": role, "parts": [{"type": "text", "content": text}, *more]} for role, text in said]
    inputs = {"messages": [{"role": "system", "content": system}, *messages]}
    return model_call(inputs, system and "/messages/0/content", f"/messages/{len(said)}/parts/0/content")


def as_items(system, *said):
    """The form in which OpenAI Agents reaches LangSmith."""
    inputs = {"instructions": system, "input": [{"role": role, "content": text} for role, text in said]}
    return model_call(inputs, "/instructions", f"/input/{len(said) - 1}/content")


def serialised(role, text):
    kind = {"user": "human", "assistant": "ai"}.get(role, role)
    return {"lc": 1, "type": "constructor", "id": ["langchain"], "kwargs": {"type": kind, "content": text}}


def import_trace(scene, inputs, *nodes, framework=None):
    clock = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=n) for n in range(100))

    def node(fields):
        given = {"external_id": str(uuid4()), "trace_id": "last", "status": "completed", "started_at": next(clock)}
        return ImportedNode(**fields | given | {"children": list(map(node, fields.get("children", [])))})

    session = ImportedSession(
        status="completed",
        external_id=str(uuid4()),
        framework=framework,
        inputs={"schema_version": 1, "turns": [{"source_trace_id": "last", "inputs": inputs, "outputs": "BAD"}]},
        outputs="BAD",
        nodes=[node(span(inputs, children=nodes))],
    )
    made = scene.connection.call(ingest_session(scene.client, session, UUID(scene.agent_id), "langfuse"))
    scene.sessions.append(str(made.id))


def last_requests(lab, question):
    """The baseline's and the candidate's last request for a session."""
    asked = [each for each in map(Asked, lab.endpoint.requests) if each.said[-1] == question]
    return [[each for each in asked if (NEW in each.system) == edited][-1] for edited in (False, True)]


def test_pydantic_ai_needs_the_one_import_and_a_stub_answers_what_the_edit_adds(lab):
    scene = lab.install("pydantic_ai_agent", "plain").scene
    lab.import_from("kitaru_")
    # A session in which Kitaru's own override has hidden the agent's `instructions`.
    scene.record(1, lambda case: Turn(), prompt=RULES)
    first, second = f"2: {ORDER}", f"3: -{ORDER}; +escalate {{}}"
    # The tracer kept the arguments as the model wrote them, without the default of `detail`.
    lookup = tool("get_order", {"order": 1}, "held at customs")
    import_trace(scene, {"ticket": 2}, as_parts(*EARLIER, ("user", first)), lookup, framework="pydantic-ai")
    import_trace(scene, {"ticket": 3}, as_parts(("user", second)), lookup, framework="pydantic-ai")
    lab.edit()
    assert "from tracegrad_agent.pydantic_ai import KitaruAgent" in lab.verify("--last", 2, code=3)["reason"]
    assert lab.endpoint.requests == []

    lab.edit(NEW, OLD)
    lab.import_from("tracegrad_agent.")
    lab.edit()
    result = lab.verify("--last", 2)
    assert result["baseline_side"] == "replays"
    assert lab.outcomes == ["improved", "TOOL_HISTORY_MISS: escalate() was never recorded in this session"]
    assert [(each.system, each.said, each.results_after(first)) for each in last_requests(lab, first)] == [
        (rules, ["1: hello", first], ["held at customs"]) for rules in (RULES, RULES.replace(OLD, NEW))
    ]
    lab.endpoint.take()
    lab.project.settings('[tools.escalate]\nstub = "queued"')
    lab.verify("--last", 2, "--retry")
    assert (lab.outcomes, len(lab.endpoint.requests), lab.effects) == (["improved"] * 2, 2, [])


def test_langgraph_starts_from_the_state_that_its_first_step_was_given(lab):
    question, rules = f"2: {ORDER}", "You are the support agent of a shop. Look up the order for Ana. It is {}."
    said = [serialised(*each) for each in [*EARLIER, ("user", question)]]
    selectors = "/messages/0/0/kwargs/content", "/messages/0/3/kwargs/content"
    first, second = (
        model_call({"messages": [[serialised("system", rules.format(time)), *said]]}, *selectors)
        for time in ("9:59", "10:00")
    )
    import_trace(
        lab.install("langgraph_agent", "hand-built").scene,
        {"messages": [["user", question]]},
        span({"input": {"messages": said}}, children=[first]),
        tool("get_order", {"input": "{'order': 1}"}, {"output": {"content": "lost", "tool_call_id": "x"}}),
        second,
    )
    lab.edit()
    lab.verify()
    assert (lab.outcomes, lab.effects) == (["improved"], [])
    assert [(each.system, each.said, each.results_after(question)) for each in last_requests(lab, question)] == [
        (text.format("10:00"), ["1: hello", question], ["lost"]) for text in (rules, rules.replace(OLD, NEW))
    ]


def test_openai_agents_starts_behind_the_handoff_and_is_shown_json_as_json(lab):
    question, rules = f"2: {ORDER}; +invoice {{}}", f"{PREAMBLE} You handle orders. {OLD} for Ana, on ticket 7."
    import_trace(
        lab.install("openai_agents_agent", "text").scene,
        None,
        span(None, attributes={"langfuse.type": "GUARDRAIL"}, children=[as_items("Is it rude?", ("user", question))]),
        as_items(rules, *EARLIER, ("user", question)),
        tool("get_order", {"order": 1}, {"late": True}),
    )
    lab.project.settings("[tools.invoice]\nstub = { paid = false }")
    lab.edit()
    lab.verify()
    assert (lab.outcomes, lab.effects) == (["improved"], [])
    before, after = last_requests(lab, question)
    assert (before.system, after.system, after.said) == (rules, rules.replace(OLD, NEW), ["1: hello", question])
    assert list(map(json.loads, after.results_after(question))) == [{"late": True}, {"paid": False}]


@pytest.mark.parametrize(
    ("wrapped", "nodes", "cause"),
    [
        (False, [as_parts(("user", "1: hi"))], "Nothing shows that"),
        (True, [as_parts(("user", "1: hi"), system=None)], "did not record its inputs and its system prompt"),
        (True, [as_parts(("user", "1: hi"), more=[{"type": "uri"}])], "a trace cannot give a replay its image"),
        (True, [as_parts(("user", "1: hi")), tool("hand_over", {}, {"goto": "a", "update": {}})], "graph command"),
    ],
    ids=["no adapter", "no system prompt", "an image", "a command"],
)
def test_what_cannot_work_is_refused_before_spending(connection, project, wrapped, nodes, cause):
    scene = Scene(connection, "python agent.py", working_dir=str(project.root))
    (project.root / "agent.py").write_text(
        "from tracegrad_agent.pydantic_ai import KitaruAgent\n" + "KitaruAgent()" * wrapped
    )
    project.prompt.write_text(RULES)
    import_trace(scene, "1: hi", *nodes)
    with closing(scene):
        scene.worker()
        sessions = ("--agent", scene.agent, "--evaluator", scene.evaluator)
        refusal = project("verify", "--prompt", "prompt.md", "--candidate", "candidate.md", *sessions, code=1).err
    assert "Refused before spending" in refusal
    assert cause in refusal
    assert scene.replays() == []
    assert ("shows no adapter" in project("init", "--agent", scene.agent, "--yes").out) != wrapped
