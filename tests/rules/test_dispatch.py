import pytest

from testkit.records import context, model_call, run, tool_call, trace
from testkit.turns import BASELINE, CANDIDATE
from tracegrad_pipeline.model.options import ToolRule
from tracegrad_pipeline.model.session import RecordedCall, Recording

MODEL = {"model": "small", "baseline": "", "candidate": ""}
TEMPLATE = {"baseline": "You help {name} with orders.", "candidate": "You help {name} with orders. Cite them."}
NEAR = {"get_order": ToolRule(near=["order"])}


def dispatcher(baselines, side="candidate", tools=None, **change):
    return context(run(**change), baselines, tools=tools).dispatchers[side]


def recorded(prompt=BASELINE, **fields):
    return trace(prompt, prompt, **fields)


# What one experiment run is sent: its prompt, its model, whether it needs tracegrad-agent, and the brief's prompts.
RUNS = {
    "the candidate": ([recorded()], {}, (CANDIDATE, None, False, None)),
    "the baseline": ([recorded()], {"side": "baseline"}, (BASELINE, None, False, None)),
    "another model keeps the prompt": ([recorded()], MODEL, (BASELINE, "small", False, None)),
    "instructions need tracegrad-agent": (
        [recorded(traits=["instructions"])],
        {},
        (None, None, True, [[CANDIDATE]]),
    ),
    "rendered prompts fit no one run": ([recorded(f"You help {name} with orders.") for name in "AB"], TEMPLATE, None),
}


@pytest.mark.parametrize(("baselines", "given", "expected"), RUNS.values(), ids=RUNS)
def test_what_a_run_is_sent(baselines, given, expected):
    sent = dispatcher(baselines, **given).for_a_run
    assert (
        sent and (sent.system_prompt, sent.model, sent.needs_extension, sent.brief and sent.brief["texts"])
    ) == expected


def test_each_session_gets_its_own_values_and_a_helper_keeps_its_prompt():
    calls = [model_call("You help Bo with orders."), model_call("You screen.", speaker="screen", root=False)]
    baselines = [recorded("You help Ada with orders."), recorded(model_calls=calls)]
    ada, bo = (dispatcher(baselines, **TEMPLATE).for_session(each, None, []) for each in baselines)
    assert ada.system_prompt == "You help Ada with orders. Cite them."
    assert bo.brief["texts"] == [["You help Bo with orders. Cite them."], ["You screen."]]
    assert {name: [call["text"] for call in each] for name, each in bo.brief["speakers"].items()} == {
        "": [0],
        "screen": [1],
    }


READ_IN_FULL = {
    "Kitaru's history will do": ({"tool_calls": [tool_call()]}, None, False, False),
    "after a miss": ({}, None, True, True),
    "under a tool rule": ({}, NEAR, False, True),
    "a call failed": ({"tool_calls": [tool_call(None, error="shut")]}, None, False, True),
    "two agents made one call": ({"tool_calls": [tool_call(), tool_call(agent="helper")]}, None, False, True),
    "a conversation": ({"traits": ["conversation"]}, None, False, True),
}


@pytest.mark.parametrize(("fields", "tools", "again", "expected"), READ_IN_FULL.values(), ids=READ_IN_FULL)
def test_when_a_session_is_read_in_full(fields, tools, again, expected):
    baseline = recorded(**fields)
    assert dispatcher([baseline], tools=tools).needs_recording(baseline, again=again) == expected


@pytest.mark.parametrize(
    ("rule", "version", "last_case"),
    [
        ({"near": ["order"]}, 2, ({}, "shipped")),
        ({"stub": "ok"}, 1, (None, "ok")),
        ({"fold": ["order"]}, 1, ({}, "shipped")),
    ],
)
def test_tool_rules_reach_both_kinds_of_adapter(rule, version, last_case):
    baseline = recorded(tool_calls=[tool_call()])
    call = RecordedCall("get_order", {"order": 1}, None, "", 0, 1, "r", "shipped", None, True, "shipped", {})
    recording = Recording(baseline, {}, None, None, None, [call])
    sent = dispatcher([baseline], tools={"get_order": ToolRule(**rule)}).for_session(baseline, recording, [])
    assert (sent.brief["version"], sent.brief["calls"][0]["result"]) == (version, "shipped")
    assert rule.items() <= sent.brief["rules"]["get_order"].items()
    first, *_, last = sent.static["get_order"]
    assert ((first.arguments, first.exact), (last.arguments, last.result)) == (({"order": 1}, True), last_case)
