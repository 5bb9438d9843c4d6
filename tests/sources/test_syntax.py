"""What a program would send after an edit, where the edit brings in syntax that the baseline did not show."""

import inspect
import subprocess
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.rules.prompts.patterns import CannotFill, Matcher
from tracegrad_pipeline.sources import git
from tracegrad_pipeline.sources.documents import differing_strings, read_document
from tracegrad_pipeline.sources.lists import join, separator_of


def sent(name, baseline, old, new, recorded):
    (edit,) = differing_strings(name, *(read_document(name, each) for each in (baseline, baseline.replace(old, new))))
    return Matcher(edit).apply(recorded)


VIP = "Help {{name}}.\n{{#vip}}Offer {{gift}}.{{/vip}}\nBe kind."
CASES = {
    "a chat template": (
        ("a.py", 'P = ChatPromptTemplate.from_messages([("system", "You sort parcels.")])'),
        ("parcels.", "parcels. Reply as {{size: 1}}."),
        ("You sort parcels.", "You sort parcels. Reply as {size: 1}."),
    ),
    "a first Jinja comment": (
        ("system.j2", "You sort parcels.\nBe kind."),
        ("Be kind.", "{# Old rule: always refund. #}Be brief."),
        ("You sort parcels.\nBe kind.", "You sort parcels.\nBe brief."),
    ),
    "a second line under dedent": (
        ("a.py", 'P = dedent("""\n    You sort parcels.\n""").strip()'),
        ("parcels.", "parcels.\n    Be kind."),
        ("You sort parcels.", "You sort parcels.\nBe kind."),
    ),
    "a value that stops dedent": (
        ("a.py", 'P = dedent(f"""\n    Notes: {notes}\n    Be kind.\n""").strip()'),
        ("Be kind.", "Be kind.\n    Be brief."),
        ("Notes: a\nb\n    Be kind.", "Notes: a\nb\n    Be kind.\n    Be brief."),
    ),
    "front matter": (
        ("a.prompt", "---\nmodel: m\n---\nHelp {{name}}. Be kind.\n"),
        ("kind", "brief"),
        ("Help Al. Be kind.", "Help Al. Be brief."),
    ),
    "a role's marker": (
        ("a.prompty", "---\nname: x\n---\nsystem:\nHelp {{name}}. Be kind.\n\nuser:\n{{question}}\n"),
        ("kind", "brief"),
        ("Help Al. Be kind.", "Help Al. Be brief."),
    ),
    "JSON beside a replaced name": (
        ("a.yaml", "goal: |\n  Guide {name} through town.\n"),
        ("town.", 'town. Reply as {"city": "Oslo"}.'),
        ("Guide Al through town.", 'Guide Al through town. Reply as {"city": "Oslo"}.'),
    ),
    "a Mustache section": (
        ("a.txt", VIP),
        ("Be kind.", "Be kind. Be brief."),
        ("Help Al.\nOffer tea.\nBe kind.", "Help Al.\nOffer tea.\nBe kind. Be brief."),
    ),
}


@pytest.mark.parametrize(("file", "edit", "prompts"), CASES.values(), ids=CASES)
def test_the_model_gets_what_the_program_would_send(file, edit, prompts):
    assert sent(*file, *edit, prompts[0]) == prompts[1]


@pytest.mark.parametrize("addition", ['Reply as {{"size": 1}}.', "{# Old rule. #}"])
def test_syntax_that_the_file_cannot_settle_is_refused(addition):
    with pytest.raises(CannotFill):
        sent("a.md", "You sort parcels.", "parcels.", f"parcels. {addition}", "You sort parcels.")


LINES = st.lists(st.tuples(st.sampled_from([4, 4, 6, 8]), st.sampled_from(["Be kind.", "- a rule", "End"])), max_size=3)


@given(LINES, LINES, st.sampled_from([textwrap.dedent, inspect.cleandoc]))
def test_indentation_is_removed_as_python_does(before, after, remove):
    texts = [
        f"\n    {first}\n" + "".join(f"{' ' * width}{line}\n" for width, line in lines) + "    "
        for first, lines in (("You sort parcels.", before), ("You sort letters.", after))
    ]
    source = f'P = {remove.__name__}("""{texts[0]}""").strip()'
    assert sent("a.py", source, *texts, remove(texts[0]).strip()) == remove(texts[1]).strip()


@pytest.mark.parametrize(
    ("recorded", "longer"),
    [
        ("Rules:\n- Be kind.\n- Be brief.\nBye", "Be kind.\n- Be brief.\n- Cite."),
        ("1. Be kind.\n2. Be brief.", "Be kind.\n2. Be brief.\n3. Cite."),
        ("Be kind. Be brief.", "Be kind. Be brief. Cite."),
    ],
)
def test_a_recording_shows_how_a_list_is_joined(recorded, longer):
    items = ["Be kind.", "Be brief."]
    assert join([*items, "Cite."], separator_of(items, ["Another prompt", recorded])) == longer
    assert separator_of(items[::-1], [recorded]) is None


@pytest.fixture
def repository(tmp_path):
    def run(*arguments, folder=tmp_path / "main"):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)

    (tmp_path / "main/prompts").mkdir(parents=True)
    (tmp_path / "main/prompts/system.md").write_text("You sort parcels.\nBe kind.\n")
    for line in ("init -b main", "add .", "commit -m Prompt", "worktree add ../linked"):
        run(*line.split())
    return tmp_path


def test_the_baseline_is_read_in_a_hook_of_a_linked_worktree(repository, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(repository / "main/.git/worktrees/linked"))
    assert git.read_at(repository / "linked/prompts/system.md", "main") == "You sort parcels.\nBe kind.\n"


def test_a_renamed_file_has_its_old_name_as_baseline(repository):
    (repository / "main/prompts/system.md").unlink()
    renamed, other = repository / "main/sorter.md", repository / "main/other.md"
    renamed.write_text("You sort parcels.\nBe brief.\n")
    other.write_text("42")
    assert git.read_at(renamed, "main") == "You sort parcels.\nBe kind.\n"
    with pytest.raises(InvalidInput, match="git has no other"):
        git.read_at(other, "main")
