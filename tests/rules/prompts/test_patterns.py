import time
from string import Template

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracegrad_pipeline.model.change import Change, Edit, Text
from tracegrad_pipeline.rules.prompts.patterns import CannotFill, finder
from tracegrad_pipeline.rules.prompts.rewrite import Rewriter


def sent(baseline, candidate, recorded, **options):
    change = Change(edits=[Edit(before=Text.plain(baseline), after=Text.plain(candidate))])
    rewritten = Rewriter(change, lambda _: [recorded], **options).rewrite("")
    return rewritten.after[0] if rewritten.landed else None


MEMBER = "Help.\n{% if member %}Thank {{ name }}.{% endif %}\nBe kind."
CASES = {
    "the whole prompt": ("Be kind.\n", "Be brief.\n", "Be kind.\n", "Be brief.\n"),
    "a prompt that the agent strips": ("Be kind.\n", "Be brief.\n", "Be kind.", "Be brief."),
    "a part keeps the rest": ("Be kind.\n", "Be brief.", "Hello.\nBe kind.\nDate: 1", "Hello.\nBe brief.\nDate: 1"),
    "braces that match are literal": ('Say {name} {"a":1}', "Say {x}", 'Say {name} {"a":1}', "Say {x}"),
    "JSON is no placeholder": ("Reply.", 'Reply {} or {"a":1}', "Reply.", 'Reply {} or {"a":1}'),
    "str.format": ("Hi {name}. Use {{a}}.", "Use {{b}}, {name}!", "Hi Ann. Use {a}.", "Use {b}, Ann!"),
    "a format spec": ("Owes {sum:.2f} now", "Debt: {sum:.2f} now", "Owes 1.50 now", "Debt: 1.50 now"),
    "str.replace beside JSON": ('{name} gets {"a": 1}', '{name} has {"a": 2}', 'Al gets {"a": 1}', 'Al has {"a": 2}'),
    "string.Template": ("Hi $name, pay $$5.", "Pay $$6, ${name}.", "Hi Al, pay $5.", "Pay $6, Al."),
    "a dollar in braces": ("Hi ${name} there", "${name}, hello", "Hi Al there", "Al, hello"),
    "Jinja": ("Hi {{name|title}}.{# x #}", "Hello {{ name | title }}!", "Hi Al.", "Hello Al!"),
    "a Jinja block": (MEMBER, MEMBER + " Cite.", "Help.\nThank Al.\nBe kind.", "Help.\nThank Al.\nBe kind. Cite."),
    "a block that gave nothing": (MEMBER, "Aid." + MEMBER[5:], "Help.\n\nBe kind.", "Aid.\n\nBe kind."),
    "a block that is removed": (MEMBER, "Help.\nBe kind.", "Help.\nThank Al.\nBe kind.", "Help.\nBe kind."),
    "an empty value": ("Notes: {notes}\nBe kind.", "Notes: {notes}\nGo.", "Notes: \nBe kind.", "Notes: \nGo."),
    "a value that holds the next literal": (
        "Notes: {notes}\nAlways be kind.",
        "Notes: {notes}\nGo.",
        "Notes: a\nAlways be kind.\nb\nAlways be kind.",
        "Notes: a\nAlways be kind.\nb\nGo.",
    ),
    "a value that holds a placeholder": ("A {x} B {y} C", "A {x} D {y} C", "A {y} B 2 C", "A {y} D 2 C"),
    "a name that repeats": ("{a} meets {a} now", "{a}, {a}, {a} now", "Al meets Al now", "Al, Al, Al now"),
    "a last value of many lines": ("Use:\n{docs}", "Use:\n{docs}\nCite.", "Use:\na\nb", "Use:\na\nb\nCite."),
    "a full stop in a value": ("It is {n}.", "It is {n}. Greet.", "It is J. Li.", "It is J. Li. Greet."),
    "a full stop that also follows": ("Say {n}.", "Write {n}.", "Say hi. Be kind. 1", "Write hi. Be kind. 1"),
    "neighbouring values that stay together": ("Go {a}{b} on", "Run {a}{b} on", "Go xy on", "Run xy on"),
    "neighbouring values that move together": ("Go {a}{b} on {c}!", "{c}: {a}{b}", "Go xy on z!", "z: xy"),
    "neighbouring values that both go": ("Go {a}{b} on {c}!", "Go {c}!", "Go xy on z!", "Go z!"),
    "an indented string": ("\n    One.\n    Two {x}\n", "\n    Uno.\n    Two {x}\n", "One.\nTwo 2", "Uno.\nTwo 2"),
    "another prompt": ("Hi {name}, be kind.", "x", "Hi Al, be brief.", None),
    "slots alone match nothing": ("{prompt}", "{prompt} Cite.", "Anything.", None),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_sent(name):
    *texts, expected = CASES[name]
    assert sent(*texts) == expected


@pytest.mark.parametrize(
    ("baseline", "candidate", "recorded", "problem", "line"),
    [
        ("Be kind.", "Be kind.\nToday is {date}.", "Be kind.", "unrecorded_value", 2),
        ("Be kind.", "Be kind.\n\n{% if a %}x{% endif %}", "Be kind.", "unrecorded_value", 3),
        ("Hi {name}.", "Hi {name}.\nOn {date}.", "Hi Al.", "unrecorded_value", 2),
        ("Hi {{ name }}.", "Hi {{ name | upper }}.", "Hi Al.", "unrecorded_value", 1),
        (MEMBER, MEMBER.replace("Thank", "Praise"), "Help.\nThank Al.\nBe kind.", "edit_in_logic", 2),
        ("For {a} {b}!", "For {b} {a}!", "For x y z!", "ambiguous_match", 1),
        ("Go {a}{b}{c} on", "Go {a}{c} on", "Go xyz on", "ambiguous_match", 1),
        ("Go {a},{b},{c} on", "Go {b} on", "Go x,y,z,y,x on", "ambiguous_match", 1),
        ("Go {a}{b} on now", "Go {a}ab{b} on", "Go ab on now", "ambiguous_match", 1),
        ("Be kind.", "Be brief.", "Be kind. Really. Be kind.", "ambiguous_match", 1),
        ("It is {n}.", "It is {n}. Greet.", "It is Al.\nBe brief.", "ambiguous_match", 1),
        ("Name: {n}", "Name: {n}!", "Hello.\nName: Al\nBe brief.", "ambiguous_match", 1),
        (MEMBER, MEMBER + " {% if", "Help.\nThank Al.\nBe kind.", "broken_template", 1),
    ],
)
def test_what_cannot_be_filled_is_refused_with_its_line(baseline, candidate, recorded, problem, line):
    with pytest.raises(CannotFill) as raised:
        sent(baseline, candidate, recorded)
    assert (raised.value.problem, raised.value.line) == (problem, line)


def test_a_placeholder_may_be_declared_literal():
    assert sent("Be kind.", "Write {name}.", "Be kind.", literal=True) == "Write {name}."


RENDERERS = {
    "{%s}": lambda source, values: source.format(**values),
    "${%s}": lambda source, values: Template(source).substitute(values),
    "{{ %s }}": lambda source, values: jinja2.Template(source).render(values),
}
prose = st.text("ab .\n", min_size=1, max_size=6)


@given(st.sampled_from(list(RENDERERS)), st.data())
def test_a_match_is_the_real_rendering_or_a_refusal(syntax, data):
    names = data.draw(st.lists(st.sampled_from("xyz"), min_size=1, max_size=4))
    values = {name: data.draw(st.text("ab .\n{}", max_size=6)) for name in "xyz"}

    def template(slots):
        return "Start" + "".join(data.draw(prose) + syntax % name for name in slots) + data.draw(prose) + "the very end"

    baseline, candidate = template(names), template(data.draw(st.lists(st.sampled_from(names), max_size=4)))
    recorded, expected = (RENDERERS[syntax](each, values) for each in (baseline, candidate))
    try:
        result = sent(baseline, candidate, recorded)
    except CannotFill as error:
        result = error.problem
    already_edited = result is None and finder(Text.plain(candidate)).matched_weight(recorded)
    assert already_edited or result in (expected, "ambiguous_match")
    assert sent(baseline, "First " + baseline, recorded) == "First " + recorded


@given(*[st.text("a{}$%# .\n-", max_size=25)] * 3)
def test_any_text_gives_a_result_or_a_refusal(baseline, candidate, recorded):
    try:
        unchanged = sent(baseline, baseline, recorded)
        sent(baseline, candidate, recorded)
    except CannotFill:
        return
    assert unchanged in (None, recorded)


def test_hostile_values_take_no_longer_than_their_length():
    """A backtracking matcher would need years. The cap is far above the milliseconds that this takes."""
    baseline = "a".join(f"{{v{n}}}" for n in range(300)) + "b"
    started = time.process_time()
    assert sent(baseline, baseline + "!", "a" * 1_000_000) is None
    assert sent("{% " * 20_000, "x" + "{{ a" * 20_000, "{% " * 20_000) is not None
    assert time.process_time() - started < 10


RULES = ["Be kind.", "Be kind. Be brief.", "Cite the order.", "Never refund.", "Greet {name} first."]


@given(st.permutations(RULES[1:]), st.lists(st.sampled_from([*RULES[:4], ""]), min_size=4, max_size=4))
def test_several_edits_give_what_the_edited_file_would(before, after):
    """The first rule is edited too, but no prompt was made from it."""
    edits = [Edit(before=Text.plain(old), after=Text.plain(new)) for old, new in zip(before, after, strict=True)]
    unused = Edit(before=Text.plain(RULES[0]), after=Text.plain("Be rude."))
    change = Change(
        edits=[unused, *(each for each in edits if each.before != each.after)],
        kept=[each.before for each in edits if each.before == each.after],
    )
    recorded = "\n".join(["You help.", *before]).format(name="Ada")
    assert Rewriter(change, lambda _: [recorded]).rewrite("").after == ["\n".join(["You help.", *after])]
