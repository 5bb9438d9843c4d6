"""Prompts where they live. Outcomes are scripted by the in-process worker."""

import json

import pytest

from testkit.project import commit
from testkit.turns import Turn

NAMES = ["Ada", "", "Bo\nof {Porto}"]
TEMPLATE = "You help {name} at our shop.\nLook up the order before you answer {name}."
FILES = {
    "part.md": "Look up the order before you answer",
    "format.txt": TEMPLATE,
    "prompt.j2": TEMPLATE.replace("{name}", "{{ name }}"),
    "dollar.txt": TEMPLATE.replace("{name}", "${name}"),
    "agent.py": f"LIMIT = 3\n\n\ndef rules(name):\n    return f{json.dumps(TEMPLATE)}\n",
    "agent.yaml": "limit: 3\nprompt: |\n  " + TEMPLATE.replace("\n", "\n  ") + "\n",
    "agent.json": json.dumps({"limit": 3, "prompt": TEMPLATE}),
    "agent.toml": f"limit = 3\nprompt = {json.dumps(TEMPLATE)}\n",
}


def rendered(n, template=TEMPLATE):
    return template.replace("{name}", NAMES[n])


def recorded_with_names(scene):
    return scene.prepare(
        3,
        lambda case: Turn("GOOD" if "cite" in case.prompt else "BAD", prompt=None if case.replay else rendered(case.n)),
    )


def test_each_kind_of_file_sends_each_session_its_own_values(project, scene):
    worker = recorded_with_names(scene)
    for name, text in FILES.items():
        edit = ("Look up", f"In {name}, cite")
        commit(project, name, text)
        (project.root / name).write_text(text.replace(*edit))
        project("check", name, code=1)
        worker.agent_runs.clear()
        result = project.verify(
            "--candidate", name, "--base", "main", "--cohort", scene.cohort, "--evaluator", scene.evaluator
        )
        assert len(result["improved_sessions"]) == 3
        assert sorted(prompt for _, prompt in worker.agent_runs) == sorted(rendered(n).replace(*edit) for n in range(3))
        project("apply", "--yes")
        project("check", name)
    project.start_afresh(None)
    (project.root / "agent.py").write_text((project.root / "agent.py").read_text().replace("= 3", "= 4"))
    assert "other code has changed" in project("check", "agent.py").out
    (project.root / "agent.py").write_text(FILES["agent.py"])
    project("check", "agent.py", code=1)


@pytest.mark.parametrize(
    ("name", "edit", "flags", "message"),
    [
        (
            "format.txt",
            ("shop.", "shop on {date}."),
            ["--base", "main"],
            "line 1: no session recorded a value for {date}",
        ),
        ("agent.py", ("LIMIT = 3", "LIMIT = 4"), ["--base", "main"], "more than prompt strings, first near line 1"),
        ("agent.py", ("Look up", "Cite"), [], "holds more than a prompt"),
        ("format.txt", ("shop.", "shop on {date}."), [], "no session recorded a value for {date}"),
        ("format.txt", ("Look up", "Cite"), ["--base", "nowhere"], "git has no format.txt at 'nowhere'"),
    ],
)
def test_what_would_be_sent_wrong_is_refused_before_spending(project, scene, name, edit, flags, message):
    recorded_with_names(scene)
    commit(project, name, FILES[name])
    (project.root / name).write_text(FILES[name].replace(*edit))
    assert (
        message
        in project(
            "verify", "--candidate", name, *flags, "--cohort", scene.cohort, "--evaluator", scene.evaluator, code=1
        ).err
    )
    assert scene.experiments() == []
