import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracegrad_pipeline.shared.similarity import similarity

ALIKE = [
    ("oil prices", "current price of oil"),
    ("How many vacation days do I get?", "vacation days"),
    ("How much notice must I give to resign?", "minimum notice period for resigning"),
    ("Dune author", "who is the author of dune"),
    ("order 1234 status", "status of order 1234"),
    ("退款政策是什么", "退款政策"),
    ("छुट्टी की नीति", "छुट्टी नीति क्या है"),
    ("The Who", "the who"),
]
UNLIKE = [
    ("cafeteria menu", "oil prices"),
    ("what is the cafeteria menu", "what is the oil price"),
    ("status of order 1234", "status of order 1235"),
    ("population of the capital of France", "population of the capital of Spain"),
    ("Austria", "Australia"),
    ("Weather in New York", "Weather in London"),
    ("Population of France", "Population of Germany"),
    ("orders of John Smith", "orders of John Doe"),
    ("status of order A-1001", "status of order b-1001"),
    ("食堂菜单", "石油价格"),
    ("", "oil"),
    ("?", "!"),
]


@pytest.mark.parametrize(("text", "other"), ALIKE + UNLIKE)
def test_only_a_rewording_is_similar(text, other):
    assert bool(similarity(text, other)) == ((text, other) in ALIKE)


@given(*[st.text("abAB12 é退-", max_size=12)] * 2)
def test_it_is_symmetric_and_bounded(text, other):
    assert 0 <= similarity(text, other) == similarity(other, text) <= 1
