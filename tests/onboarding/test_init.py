"""From a recorded agent to a verdict in two commands."""

import os
import re
import subprocess

import pytest

from testkit.endpoint import Reply, follow_the_question
from testkit.project import BIN
from testkit.turns import Turn
from tracegrad_pipeline.sources.prompt_search import prompt_file

PROMPT = "You are the support agent of a shop. Look up the order before you answer {name}, and keep it short."


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("src/agent.py", f'def rules(name):\n    return (f"{PROMPT[:30]}"\n        f"{PROMPT[30:]}")\n'),
        ("my prompts/support.yaml", f"system: >\n  {PROMPT[:36]}\n  {PROMPT[37:]}\n"),
        ("prompt.j2", PROMPT.replace("{name}", "{{ name }}")),
        ("edited.md", PROMPT.replace("Look up", "Find")),
    ],
)
def test_the_prompt_file_is_found_and_not_a_document_or_a_test_that_quotes_it(tmp_path, name, content):
    quoted = PROMPT.format(name="Ada")
    for path, text in {
        name: content,
        "README.md": quoted,
        "tests/data.json": f'["{quoted}"]',
        "other.py": "x = 'the order'",
    }.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    assert prompt_file(tmp_path, [quoted, PROMPT.format(name="Bo")]) == tmp_path / name
    assert prompt_file(tmp_path, ["Translate each sentence into French, and nothing else."]) is None


def test_with_no_recordings_it_says_how_to_make_them(project, scene):
    assert "kitaru agent register" in project("init", "--agent", scene.agent, code=1).err
    assert not (project.root / "tracegrad.toml").exists()


def test_flawed_recordings_are_named_as_the_cause_and_the_edit_is_not_blamed(project, scene):
    scene.record(2, lambda case: Turn(metadata={"recording_truncated": True}), prompt="You are someone else.")
    scene.worker()
    cause = "2 of 2 sessions cannot be compared. Each did not record its inputs and its system prompt whole."
    assert f"[ ] {cause}" in project("init", "--agent", scene.agent, "--yes", "--starter", "none").out
    for name, text in {"old.py": "Be brief.", "new.py": "Be kind."}.items():
        (project.root / name).write_text(f"RULES = {text!r}")
    refusal = project("verify", "--prompt", "old.py", "--candidate", "new.py", code=1).err
    assert refusal.endswith(f"- {cause}\n")


def test_it_finds_the_evaluator_asks_only_where_there_is_a_choice_and_overwrites_nothing(project, scene):
    worker = scene.prepare(
        2, score=lambda *_: [{"name": "tone", "score": 1.0}, {"name": "right", "passed": True, "score": 1.0}]
    )
    project.run(scene, "--evaluation", "right")
    project.verify()
    worker.stop()
    ran = project("init", "--agent", scene.agent, stdin="9\n2\n")
    assert ran.err.count("?") == 1
    written = (project.root / "tracegrad.toml").read_text()
    assert f'evaluator = "{scene.evaluator}"\nevaluation = "tone"' in written
    assert "[x] Its prompt is in prompt.md." in ran.out
    assert "[ ] No worker is polling" in ran.out
    assert "left as it is" in project("init", "--yes").out
    assert (project.root / "tracegrad.toml").read_text() == written
    assert worker.agent_runs.total() == 2


@pytest.mark.parametrize("starter", ["function", "rubric"])
def test_two_commands_then_a_starter_evaluator_scores_the_replays_that_are_paid_for(lab, starter):
    """Through the real framework, adapter and worker. The agent's model and the judge are scripted."""

    def script(asked):
        if "<Rubric>" not in asked.said[-1]:
            return follow_the_question(asked)
        return Reply(calls=[("final_result", {"reason": "scripted", "pass": "GOOD" in asked.said[-1], "score": 0.5})])

    lab.endpoint.script, project = script, lab.project
    lab.install("pydantic_ai_agent", "plain").import_from("kitaru_")
    lab.record('1: get_order {"order": 1}', "2: hello")
    first = project("init", "--agent", lab.scene.agent, "--starter", starter, "--yes").out
    assert "from tracegrad_agent.pydantic_ai import KitaruAgent" in first
    lab.import_from("tracegrad_agent.")
    lab.edit()
    command = first.rpartition("run: tracegrad ")[2].split()
    assert command == ["verify", "--candidate", "agent.py", "--base", "main"]

    unscored = project(*command, code=3)
    assert 'before: {"answer": "BAD 2"}\n       after:  {"answer": "GOOD 2"}' in unscored.out
    assert "mproved" not in unscored.out + unscored.err
    project("apply", "--yes", code=1)
    lab.assert_faithful()

    register = re.search("then: (kitaru .*)", first)[1]
    subprocess.run(
        register, shell=True, cwd=project.root, env=os.environ | {"PATH": str(BIN)}, check=True, capture_output=True
    )
    (project.root / "tracegrad.toml").write_text(
        (project.root / "tracegrad.toml").read_text().replace("confirm = true", "")
    )
    result = project.verify()
    assert len(result["improved_sessions" if starter == "rubric" else "unchanged_sessions"]) == 2
    assert len(lab.scene.replays()) == 2
    project("apply", "--yes")
