import json
import tomllib
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testkit.records import tool_call, trace
from tracegrad_pipeline.model.options import ToolRule
from tracegrad_pipeline.model.session import RecordedCall, result_hash
from tracegrad_pipeline.onboarding.tool_rules import tables_text
from tracegrad_pipeline.reports.tool_tables import table
from tracegrad_pipeline.rules.behaviour import remedy
from tracegrad_pipeline.rules.tools.inference import suggest_rules
from tracegrad_pipeline.rules.tools.kinds import effect_of
from tracegrad_pipeline.rules.tools.unknown_names import unknown_names
from tracegrad_pipeline.text import printable


def inferred(tool, calls, plain=True):
    common = {"name": tool, "asked": None, "agent": "", "branch": 0, "turn": 1, "error": None, "hints": {}}
    recorded = [
        RecordedCall(
            **common, arguments=arguments, result=result, value=result, result_hash=result_hash(result), plain=plain
        )
        for arguments, result in calls
    ]
    return tomllib.loads(tables_text(suggest_rules([SimpleNamespace(calls=recorded)]))).get("tools", {}).get(tool)


def each_of(argument, *values):
    return [({argument: value}, f"result {at}") for at, value in enumerate(values)]


REFUND = {"status": "queued", "customer": "Ada Okafor", "amount": 12.5, "final": True, "items": ["tent"], "note": None}
CASES = {
    "a query": ("search", each_of("query", "oil prices", "wheat"), {"near": ["query"]}),
    "a list of queries": ("web", each_of("searchQueries", ["oil prices"], ["wheat"]), {"near": ["searchQueries"]}),
    "prose under any name": ("buscar", each_of("consulta", "precio del crudo hoy"), {"near": ["consulta"]}),
    "prose without spaces": ("kb", each_of("内容", "退款政策是什么"), {"near": ["内容"]}),
    "an id": ("get_order", each_of("order", "A-1", 7), None),
    "a title": ("retrieve", each_of("title", "the lord of the rings"), None),
    "a proper name": ("weather", each_of("place", "New York City", "Rio de Janeiro"), None),
    "SQL": ("run", each_of("query", "select name from users where id is null", "delete from t where id = 1"), None),
    "a menu": ("get_fare", each_of("cabin", *["basic economy with bags", "first class with bags"] * 5), None),
    "a reason": ("status", [({"order": 1, "reason": "just curious"}, "paid")], {"ignore": ["reason"]}),
    "a reason code": ("get_return_fee", each_of("reason", "damaged", "changed_mind"), None),
    "a noun that looks like a verb": ("exchange_rate", [({"to": "EUR"}, 1.1)], None),
    "and another, with a query": ("book_tips", each_of("query", "sea stories"), {"near": ["query"]}),
    "a question about an action": ("can_cancel", [({"order": 1}, True)], None),
    "a sum": ("add", [({"a": 1, "b": 2}, 3)], None),
    "an action": (
        "issue_refund",
        [({"order": 1}, {"error": "too late"}), ({"order": 2}, REFUND)],
        {"stub": {"status": "queued", "customer": "", "amount": 0, "final": True, "items": []}},
    ),
    "an action that returns JSON text": ("cancelOrder", [({}, '{"id": 7}')], {"stub": '{"id": 0}'}),
    "an action with free text": (
        "transfer_to_human",
        [({"summary": "she wants her money back"}, "Transfer successful")],
        {"ignore": ["summary"], "stub": "Transfer successful"},
    ),
    "an action that quotes its text": (
        "think",
        [({"thought": "look it up"}, "Noted: look it up")],
        {"fold": ["thought"], "stub": "OK"},
    ),
    "an action that returns nothing": ("send_mail", [({"to": "a@b.c"}, None)], {"fold": ["to"], "stub": "OK"}),
    "one customer in every session": ("send_mail", [({"n": n}, "Sent to Ada") for n in range(9)], {"stub": "OK"}),
    "results keyed by customers": (
        "update_points",
        [({"users": ["ada"]}, {"ok": True, "ada": 3, "card_77": 1, "Grace Hopper": 2, "others": {"bo": 2}})] * 3,
        {"stub": {"ok": True, "others": {}}},
    ),
    "and by nothing else": ("notify", [({"booking": 1}, {"ada": "sent"})], {"stub": {}}),
    "an unknown verb that only acknowledges": ("ping", [({"n": n}, "done") for n in range(3)], {"stub": "done"}),
    "a lookup that always said the same": ("get_state", [({"n": n}, "open") for n in range(3)], None),
}


@pytest.mark.parametrize(("tool", "calls", "expected"), CASES.values(), ids=CASES)
def test_the_table_that_recordings_suggest(tool, calls, expected):
    assert inferred(tool, calls) == expected


def test_a_tool_that_steers_a_graph_gets_no_stub():
    assert inferred("transfer_to_billing", [({}, {"goto": "billing"})], plain=False) is None


@pytest.mark.parametrize(
    ("tool", "effect"),
    [
        ("update_order_status", "acts"),
        ("refund", "may_act"),
        ("patient_record", None),
        ("refund_policy", "reads"),
        ("getSendLog", "reads"),
        ("x", None),
    ],
)
def test_what_a_name_says(tool, effect):
    assert effect_of(tool) == effect


SECRET = "Zoë9"
RESULTS = st.recursive(
    st.sampled_from([SECRET, f"sent to {SECRET}", "sent", 9, 9.5, True, None]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "b", SECRET]), inner),
    max_leaves=5,
)


@given(st.lists(RESULTS | RESULTS.map(json.dumps), min_size=1, max_size=3))
def test_a_stub_holds_no_recorded_data(results):
    assert not set("Z9") & set(json.dumps(inferred("send", [({}, each) for each in results])))


@given(st.text(), st.text())
def test_any_name_stays_text_in_a_table(tool, argument):
    text = table(tool, "", {"near": [argument]}, {})
    assert tomllib.loads(printable(text)) == {"tools": {tool: {"near": [argument]}}}


@pytest.mark.parametrize(
    ("tool", "recorded", "asked", "expected"),
    [
        ("search", {"query": "oil prices"}, {"query": "price of oil"}, {"near": ["query"]}),
        ("search", {"query": "oil prices"}, {"query": "cafeteria menu"}, None),
        (
            "search",
            {"query": "a", "reason": "b"},
            {"query": "A", "reason": "c"},
            {"fold": ["query"], "ignore": ["reason"]},
        ),
        ("get_order", {"order": 1}, {"order": 2}, None),
        ("refund", {"order": 1}, {"order": 2}, {"stub": True}),
    ],
)
def test_a_report_suggests_no_rule_that_would_serve_another_subject(tool, recorded, asked, expected):
    baseline = trace("b", "", tool_calls=[tool_call(name=tool, arguments=recorded)])
    found = remedy(tool_call(None, "missed", tool, asked), baseline)
    assert (found and found.model_dump(exclude_defaults=True, exclude={"tool", "sessions"})) == expected


@pytest.mark.parametrize(
    ("tool", "offered", "codes"),
    [("search_help", None, []), ("get_ordre", None, ["unknown_tool"]), ("search_help", {"x": []}, ["unknown_tool"])],
)
def test_a_rule_outlives_its_tools_last_recorded_call_but_a_typo_is_refused(tool, offered, codes):
    traces = [trace("b", "", tool_calls=[tool_call()], offered_tools=offered)]
    assert [each.code for each in unknown_names({tool: ToolRule(near=["query"])}, traces, [])] == codes
