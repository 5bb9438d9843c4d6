from hypothesis import given
from hypothesis import strategies as st

from tracegrad_agent.prompts import rewritten

OLD, NEW = ["Help ", ". It is ", ""], ["Help and thank ", ". Today is ", ""]
VALUES = st.text("ab é{}\n")


def rendering(version, name, day):
    return f"{version[0]}{name}{version[1]}{day}{version[2]}"


@given(VALUES, VALUES, st.sampled_from([OLD, NEW]), st.sampled_from([OLD, NEW]))
def test_whichever_version_the_worker_holds_the_wanted_one_is_sent_with_its_values(name, day, held, wanted):
    assert rewritten(rendering(held, name, day), [{"versions": [OLD, NEW], "wanted": wanted}]) == rendering(
        wanted, name, day
    )


@given(VALUES)
def test_another_agents_prompt_is_left_alone(text):
    assert rewritten(text, [{"versions": [OLD, NEW], "wanted": NEW}]) == text


def test_no_edit_lands_in_the_result_of_another_or_in_a_longer_string():
    edits = [("Be kind.", "Be brief."), ("Be brief.", "Cite."), ("Be kind. Refund.", "Be kind. Refund.")]
    rewrites = [{"versions": [[old]], "wanted": [new]} for old, new in edits]
    assert rewritten("Be kind.\nBe brief.", rewrites) == "Be brief.\nCite."
    assert rewritten("Be kind. Refund.", rewrites) == "Be kind. Refund."
