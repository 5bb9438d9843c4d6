import subprocess

import pytest

from tracegrad_pipeline.errors import InvalidInput, Refusal
from tracegrad_pipeline.rules.prompts.patterns import Matcher
from tracegrad_pipeline.sources import git
from tracegrad_pipeline.sources.agent_command import adapter_use
from tracegrad_pipeline.sources.documents import differing_strings, read_document


def edits(name, baseline, candidate):
    return differing_strings(name, read_document(name, baseline), read_document(name, candidate))


@pytest.mark.parametrize(
    ("name", "source", "recorded", "line"),
    [
        ("a.py", 'import x\nP = "Be kind."  # why\n', "Be kind.", 2),
        ("a.py", 'P = (\n  "Hello. "\n  "Be kind."\n)', "Hello. Be kind.", 2),
        ("a.py", 'def p(c):\n  return f"For {c.name!r:>5}: Be kind."', "For  'Al': Be kind.", 2),
        ("a.py", 'P = HEAD + "Be kind. " + name + "."', "Hi. Be kind. Al.", 1),
        ("a.py", 'P = HEAD + "Be kind, {n}.".format(n=n) + "\\n"', "Hi. Be kind, Al.\n", 1),
        ("a.py", 'P = "\\n".join(["One.", "Be kind."])', "One.\nBe kind.", 1),
        ("a.py", 'P = dedent("""\n    One.\n    Be kind.\n""")', "\nOne.\nBe kind.\n", 1),
        ("a.yaml", "model: m\nprompt: |\n  Be kind, {{ n }}.\n", "Be kind, Al.\n", 3),
        ("a.json", '{"n": 1,\n "a": {"prompt": "Be kind.\\nAlways."}}', "Be kind.\nAlways.", 2),
        ("a.toml", '[agent]\nprompt = """Be kind, $n."""', "Be kind, Al.", 2),
    ],
)
def test_the_string_that_differs_is_the_edit(name, source, recorded, line):
    (edit,) = edits(name, source, source.replace("kind", "brief"))
    assert (Matcher(edit).apply(recorded), edit.before.line) == (recorded.replace("kind", "brief"), line)


def test_comments_layout_and_the_order_of_keys_are_no_difference():
    assert edits("a.py", 'f(a, "x y")', "# new\nf(\n    a,\n    'x ' 'y',\n)\n") == []
    assert edits("a.yaml", "a: x\nb: 1", "b: 1 # one\na: 'x'") == []


@pytest.mark.parametrize(
    ("name", "baseline", "candidate", "line"),
    [
        ("a.py", 'P = "a"\nretries = 1', 'P = "b"\nretries = 2', 2),
        ("a.py", 'P = "a"', 'P = "b"\n\nsend()', 3),
        ("a.py", "f(a, b)", "f(a)(b)", 1),
        ("a.yaml", "p: a\ntemperature: 0", "p: b\ntemperature: 1", 2),
        ("a.json", '{"p": ["a"]}', '{"p": ["a", "b"]}', 1),
    ],
)
def test_a_file_that_differs_in_more_than_strings_is_refused(name, baseline, candidate, line):
    with pytest.raises(Refusal, match=f"more than prompt strings, first near line {line}"):
        edits(name, baseline, candidate)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("name", "source"),
    [("a.py", "def ("), ("a.yaml", "a: ["), ("a.json", "{"), ("a.toml", "["), ("a.yml", LAUGHS), ("a.ts", "")],
    ids=lambda value: value[:6],
)
def test_a_file_that_cannot_be_parsed_is_named(name, source):
    with pytest.raises(InvalidInput, match=name):
        read_document(name, source)


def test_a_file_at_a_git_ref(tmp_path):
    file = tmp_path / "my prompts" / "é.md"
    file.parent.mkdir()
    file.write_bytes(b"\xef\xbb\xbfold\r\n")
    for line in ("init -q -b main", "add .", "-c user.name=t -c user.email=t@example.com commit -qm one"):
        subprocess.run(["git", *line.split()], cwd=tmp_path, check=True)
    file.write_text("new")
    assert git.read_at(file, "main") == "old\n"
    for ref in ("other", "--output=x"):
        with pytest.raises(InvalidInput, match="git has no"):
            git.read_at(file, ref)


def test_the_adapter_that_a_command_uses(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/main.py").write_text("from shop import wiring")
    (tmp_path / "shop/wiring.py").write_text("from tracegrad_agent.langgraph import KitaruGraphRunner as R\nR(graph)")
    (tmp_path / "unused.py").write_text("from kitaru_pydantic_ai import KitaruAgent")
    found = adapter_use("uv run python -m shop.main", tmp_path)
    assert (found.file.name, found.framework, found.extended) == ("wiring.py", "langgraph", True)
    assert [adapter_use(command, tmp_path) for command in ("python unused.py", "python gone.py", "true")] == [None] * 3
