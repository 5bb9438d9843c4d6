import pytest
from hypothesis import given
from hypothesis import strategies as st

from testkit.records import model_call, trace
from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.session import Recording
from tracegrad_pipeline.rules.model_names import is_model
from tracegrad_pipeline.shadow.checks import expression_check, pointed, schema_check
from tracegrad_pipeline.shadow.labels import label
from tracegrad_pipeline.shadow.sample_replay import unconfirmed_model
from tracegrad_pipeline.shadow.templates import Unreplayable, compile_template, render


def rendered(source, **context):
    return render(compile_template(source), context)


def test_braces_and_backslashes_are_unchanged():
    source = 'Reply {} or {"a":1} in {{ vars.folder }}, for {{ vars.items }}\n'
    assert (
        rendered(source, vars={"folder": r"C:\users\new", "items": 2})
        == 'Reply {} or {"a":1} in C:\\users\\new, for 2\n'
    )


@given(st.text())
def test_a_variable_is_never_rendered_again(text):
    assert rendered("{{ value }}", value="{{ 7 * 7 }}" + text) == "{{ 7 * 7 }}" + text


@pytest.mark.parametrize(
    "source",
    [
        "{{ vars.absent }}",
        "{{ [absent] }}",
        "{% if absent %}x{% endif %}",
        "{{ vars.__class__.__mro__ }}",
        "{{ vars.clear() }}",
        "{{ 'x' * 10**10 }}",
        "{{ 9 ** 999999999 }}",
        "{% for i in range(99999) %}{{ 'x' * 999 }}{% endfor %}",
        "{% include 'tracegrad.toml' %}",
    ],
)
def test_what_cannot_be_rendered_is_unreplayable(source):
    with pytest.raises(Unreplayable):
        rendered(source, vars={})


def test_a_mistake_in_a_template_names_its_line():
    with pytest.raises(InvalidInput, match="line 2"):
        compile_template("fine\n{{ oops")


@pytest.mark.parametrize(
    ("mark", "check_failed", "run_mark", "expected"),
    [
        ("partial", True, "correct", (0.5, "human")),
        (None, True, "correct", (0.0, "deterministic")),
        (None, False, "correct", (1.0, "run")),
        (None, False, None, None),
    ],
)
def test_the_first_evidence_that_exists_is_the_label(mark, check_failed, run_mark, expected):
    found = label(mark, check_failed=check_failed, run_mark=run_mark)
    assert (found and (found.value, found.source)) == expected


@pytest.mark.parametrize(
    ("asked", "served", "same"),
    [
        ("openai:gpt-4o", "gpt-4o-2024-08-06", True),
        ("openai:gpt-4o", "gpt-4o-mini", False),
        ("openai:gpt-4", "gpt-4o", False),
        ("anthropic:claude-3-5-sonnet-latest", "claude-3-5-sonnet-20241022", True),
        ("anthropic:claude-sonnet-4", "claude-sonnet-4-5", False),
        ("ollama:llama3:8b", "llama3:8b", True),
        ("google:gemini-2.0-flash", "models/gemini-2.0-flash-001", True),
    ],
)
def test_a_model_is_recognised_under_its_providers_name(asked, served, same):
    assert is_model(asked, served) == same


def test_checks_and_pointers_read_json_text_and_an_error_is_a_failure():
    confident, shaped = expression_check("output.confidence > 0.5"), schema_check({"required": ["answer"]})
    assert confident('{"confidence": 0.9}', {}) is None
    assert "is false" in confident({"confidence": 0.1}, {})
    assert "raised" in confident("prose", {})
    assert "'answer' is a required property" in shaped("{}", {})
    assert (pointed('{"a": [1]}', "/a/0"), pointed("prose", "/a"), pointed("prose", "/0")) == (1, None, None)


def test_a_typo_in_an_expression_is_refused_and_labels_nothing():
    with pytest.raises(InvalidInput, match="uses ouput"):
        expression_check("ouput | length > 0")


@pytest.mark.parametrize(
    ("served", "confirmed"), [("claude-sonnet-4-20250514", True), ("gpt-4o-2024-08-06", False), ("old-model", False)]
)
def test_an_alias_is_confirmed_unless_the_model_stayed_as_it_was(served, confirmed):
    replayed = trace("r", "p", model_calls=[model_call("p", model=served, requested_model="openai:gpt-4o")])
    result = Recording(trace=replayed, prompts={}, user_prompt="q", output="a", opening=None, calls=[])
    doubt = unconfirmed_model(result, "anthropic:claude-sonnet-4-0", "old-model")
    assert (doubt is None) == confirmed
