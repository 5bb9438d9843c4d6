import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.sources.optimiser_edits import Edit, apply_edits


def edit(operation, before="", after="", instruction="i-abc-00"):
    return Edit.model_validate(
        {"edit": {"instruction_id": instruction, "operation": operation}, "before": before, "after": after}
    )


@pytest.mark.parametrize(
    ("template", "edits", "expected"),
    [
        ("- a\n- b\n", [edit("REWRITE", "- a", r"- C:\new \1")], "- C:\\new \\1\n- b\n"),
        ("- a\n- b\n", [edit("ADD", "- a", "\n- c")], "- a\n- c\n- b\n"),
        (
            "x\n",
            [edit("ADD", after="s\n", instruction="START"), edit("ADD", after="e\n", instruction="APPEND")],
            "s\nx\ne\n",
        ),
        ("- a\n- b", [edit("DELETE", "- a")], "- b"),
        ("- a\n- b", [edit("DELETE", "- b")], "- a"),
        ("- a\n- b\n- c", [edit("DELETE", "- b"), edit("DELETE", "- c")], "- a\n"),
        ("- a\n- a\n", [edit("REWRITE", "- a", "- b", "i-abc-01")], "- a\n- b\n"),
        ("- a more\n- a\n", [edit("REWRITE", "- a", "- b")], "- a more\n- b\n"),
        ("Never Be kind. Be kind. Go.", [edit("REWRITE", "Be kind.", "Be brief.")], "Never Be kind. Be brief. Go."),
        ("- a\n- b\n", [edit("REWRITE", "- a", "- b"), edit("REWRITE", "- b", "- c")], "- b\n- c\n"),
    ],
)
def test_edits_apply_to_the_original_text(template, edits, expected):
    assert apply_edits(template, edits, None) == expected


@pytest.mark.parametrize(
    ("template", "edits", "message"),
    [
        ("- a\n", [edit("DELETE", "- z")], r"edit 0 \(i-abc-00\) is missing"),
        ("- a\n", [edit("DELETE", "- a", instruction="i-abc-01")], "missing"),
        ("```\n- a\n```\n- a\n", [edit("DELETE", "- a")], r"edit 0 \(i-abc-00\) is ambiguous"),
        ("- Go. Be kind.\nBe kind.\n", [edit("DELETE", "Be kind.")], "ambiguous"),
        ("- a\n", [edit("DELETE", "- a"), edit("REWRITE", "- a", "- b")], "overlaps"),
    ],
)
def test_a_doubtful_anchor_is_refused_by_name(template, edits, message):
    with pytest.raises(Refusal, match=message):
        apply_edits(template, edits, None)


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=8), st.data())
def test_any_subset_rewrites_exactly_its_own_lines(items, data):
    edits = [
        edit("REWRITE", f"- {item}", f"- new{n}", f"i-x-{items[:n].count(item):02d}") for n, item in enumerate(items)
    ]
    accepted = data.draw(st.lists(st.integers(0, len(items) - 1)))
    expected = "".join(f"- new{n}\n" if n in accepted else f"- {item}\n" for n, item in enumerate(items))
    assert apply_edits("".join(f"- {item}\n" for item in items), edits, accepted) == expected
