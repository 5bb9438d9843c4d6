import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracegrad_pipeline.model.options import ToolRule
from tracegrad_pipeline.model.session import ToolCall
from tracegrad_pipeline.shared.arguments import LONGEST_VALUE, Signature, abridged
from tracegrad_pipeline.shared.tool_matching import ToolMatcher


def call(text, result=None, turn=0, agent="", branch=0, **more):
    about = {"turn": turn, "agent": agent, "branch": branch, "result_hash": result}
    return ToolCall(name="tool", arguments={"text": text, **more}, outcome="ran", **about)


def in_turn(*pairs):
    return [call(text, result, turn) for turn, (text, result) in enumerate(pairs)]


def answers(recorded, rule, replayed):
    matcher = ToolMatcher(recorded, {"tool": ToolRule(**rule)} if rule else {})
    matches = [matcher.match(each if isinstance(each, ToolCall) else call(each), Signature()) for each in replayed]
    return [
        match and (match.source if match.position is None else f"{match.source} {recorded[match.position].result_hash}")
        for match in matches
    ]


IGNORE, FOLD, NEAR = ({name: ["text"]} for name in ("ignore", "fold", "near"))
STATUS = in_turn(("first look", "unpaid"), ("after paying", "paid"), ("has it left", "shipped"))
SEARCHES = in_turn(("oil prices", "oil"), ("wheat harvest in 2020", "wheat"), ("oil price history", "history"))
RESEARCHERS = [call("oil prices", "oil", 2, branch=0), call("cafeteria menu", "menu", 3, branch=1)]
LONG = "Word " * LONGEST_VALUE
CASES = {
    "no rule: in order, then the last again": (
        in_turn(("a", "1"), ("a", "2")),
        None,
        ["a", "a", "a", "A"],
        ["exact 1", "exact 2", "exact 2", None],
    ),
    "each agent gets its own": (
        [call("a", "1", agent="desk"), call("a", "2", agent="billing")],
        None,
        [call("a", agent="billing"), call("a", agent="desk"), call("a", agent="renamed")],
        ["exact 2", "exact 1", "exact 2"],
    ),
    "only the third is reworded": (
        STATUS,
        IGNORE,
        ["first look", "after paying", "is it on its way"],
        ["exact unpaid", "exact paid", "loose shipped"],
    ),
    "order outranks wording in one conversation": (
        STATUS,
        IGNORE,
        ["has it left yet", "x", "a first look"],
        ["loose unpaid", "loose paid", "loose shipped"],
    ),
    "time does not run backwards": (
        STATUS,
        IGNORE,
        ["first look"] * 4,
        ["exact unpaid", "loose paid", "loose shipped", "loose shipped"],
    ),
    "nor after a call was left out": (STATUS, IGNORE, ["after paying", "x"], ["exact paid", "loose shipped"]),
    "a repeat with the same result is exact": (in_turn(("a", "1"), ("b", "1")), IGNORE, ["a", "a"], ["exact 1"] * 2),
    "researchers keep their own, in any order and however often": (
        RESEARCHERS,
        IGNORE,
        ["menu of the cafeteria", "the cafeteria menu today", "price of oil"],
        ["loose menu", "loose menu", "loose oil"],
    ),
    "nothing shows whose it is": (RESEARCHERS, IGNORE, ["lunch"], [None]),
    "calls of one answer go by wording": (
        [call("oil prices", "oil"), call("cafeteria menu", "menu")],
        IGNORE,
        ["the cafeteria menu", "crude"],
        ["loose menu", "loose oil"],
    ),
    "fold": (SEARCHES, FOLD, [" OIL  Prices", "price of oil"], ["loose oil", None]),
    "fold, of a long text": ([call(abridged(LONG), "1")], FOLD, [LONG.upper(), LONG + "more"], ["loose 1", None]),
    "near takes the nearest": (
        SEARCHES,
        NEAR,
        ["history of the oil price", "2020 wheat harvest", "Oil Prices", "cafeteria menu", "wheat harvest in 2021"],
        ["near history", "near wheat", "loose oil", None, None],
    ),
    "near keeps the order of a repeated search": (
        in_turn(("oil prices", "1"), ("oil prices", "2")),
        NEAR,
        ["prices of oil", "oil prices"],
        ["near 1", "exact 2"],
    ),
    "near needs the other arguments equal": (
        [call("oil prices", "1", page=1)],
        NEAR,
        [call("prices of oil", page=2), call("prices of oil", page=1)],
        [None, "near 1"],
    ),
    "near, of a list": ([call(["oil", "gas prices"], "1")], NEAR, [call(["prices of gas"]), call(7)], ["near 1", None]),
    "near reads no text that is too long to keep": ([call(LONG, "1")], NEAR, [LONG + "more"], [None]),
    "the stub comes last": (
        SEARCHES,
        NEAR | {"stub": ""},
        ["oil prices", "price of oil", "cafeteria menu"],
        ["exact oil", "near oil", "stub"],
    ),
}


@pytest.mark.parametrize(("recorded", "rule", "replayed", "expected"), CASES.values(), ids=CASES)
def test_the_order_of_answers(recorded, rule, replayed, expected):
    assert answers(recorded, rule, replayed) == expected


def test_an_argument_that_one_side_leaves_at_its_default_is_equal():
    """The pipeline knows no defaults. The agent tells it the call as the recording spells it."""
    replayed = call("prices of oil").model_copy(update={"asked": {"text": "prices of oil", "topic": "news"}})
    assert answers([call("oil prices", "1", topic="news")], {"near": ["text", "topic"]}, [replayed]) == ["near 1"]


TEXTS = st.sampled_from(
    ["oil prices", "Oil  prices", "price of oil", "menu", "the menu", LONG, LONG.upper(), LONG + "x"]
)
RULES = st.sampled_from([None, IGNORE, FOLD, NEAR, NEAR | {"stub": 1}])


@given(st.lists(st.tuples(TEXTS, st.integers(0, 1)), max_size=6), RULES)
def test_the_recorded_calls_themselves_get_their_own_results(made, rule):
    recorded = [call(text, str(turn), turn, branch=branch) for turn, (text, branch) in enumerate(made)]
    assert answers(recorded, rule, recorded) == [f"exact {turn}" for turn in range(len(made))]


@given(st.lists(TEXTS, max_size=4), RULES, st.lists(TEXTS, max_size=4))
def test_the_pipelines_abridged_calls_match_as_the_agents_whole_ones(recorded, rule, replayed):
    def matched(form):
        return answers(in_turn(*((form(text), str(at)) for at, text in enumerate(recorded))), rule, map(form, replayed))

    assert matched(abridged) == matched(str)
