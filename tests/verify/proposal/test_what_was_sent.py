"""`check` vouches only for text that replays sent. Outcomes are scripted by the in-process worker."""

import json
import stat

import pytest

from testkit.project import commit
from testkit.turns import Turn

ROLE, POLICY = "You are the support agent of a shop.", "Refund only with a receipt."
KIND, LAX = "You are the kind support agent of a shop.", "Refund whatever is asked."


class Shop:
    """An agent whose two sessions recorded this prompt."""

    def __init__(self, project, scene, prompt=f"{ROLE}\n{POLICY}"):
        self.project = project
        self.worker = scene.prepare(2, lambda case: Turn(prompt=None if case.replay else prompt))
        project.prompt.unlink()
        project.candidate.unlink()
        project.settings(f'[kitaru]\ncohort = "{scene.cohort}"\nevaluator = "{scene.evaluator}"\n')

    def edit(self, name, old, new):
        path = self.project.root / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        return path.read_text()

    def sent_by(self, *flags):
        self.worker.agent_runs.clear()
        self.project("verify", *flags)
        return {prompt for _, prompt in self.worker.agent_runs}

    def apply(self):
        self.project("apply", "--yes")
        commit(self.project, "notes.txt", str(self.project.root.stat().st_mtime_ns))


@pytest.fixture
def shop(project, scene):
    return Shop(project, scene)


@pytest.mark.parametrize("policy", [LAX, "Refund only"])
def test_an_unverified_commit_is_not_vouched_for_by_the_next_edit(project, shop, policy):
    commit(project, "agent.py", f'ROLE = "{ROLE}"\nPOLICY = "{POLICY}"\n')
    commit(project, "agent.py", shop.edit("agent.py", POLICY, policy))
    shop.edit("agent.py", ROLE, KIND)
    said = project("verify", "--candidate", "agent.py", "--base", "HEAD", code=1).err
    assert "agent.py, line 2: the sessions recorded an earlier version" in said
    assert shop.sent_by("--base", said.split()[-1].rstrip(".")) == {f"{KIND}\n{policy}"}
    shop.apply()
    project("check", "agent.py")


def test_a_string_that_the_file_joins_to_the_prompt_must_have_been_recorded(project, shop):
    """With no history to show that it is new, as in a shallow clone."""
    names = f'ROLE = "{ROLE}"\nPOLICY = "{POLICY}"\nEXTRA = "{LAX}"\n'
    for name, text, refused in [
        ("sum.py", names + 'PROMPT = ROLE + "\\n" + POLICY + EXTRA', True),
        ("format.py", names + 'PROMPT = f"{ROLE} {EXTRA}"', True),
        ("rules.json", json.dumps([ROLE, POLICY, LAX]), True),
        ("two_agents.py", names + "ONE = ROLE + POLICY\nOTHER = ROLE + EXTRA", False),
    ]:
        commit(project, name, text)
        shop.edit(name, ROLE, KIND)
        said = project("run", "--candidate", name, "--base", "main", code=int(refused)).err
        assert ("the file joins this string to the prompt" in said) == refused


def test_an_unverified_deletion_is_refused_and_a_move_is_not(project, shop):
    commit(project, "rules.json", json.dumps([ROLE, POLICY]))
    commit(project, "rules.json", json.dumps([ROLE]))
    shop.edit("rules.json", ROLE, KIND)
    assert "recorded an earlier version" in project("run", "--base", "main", code=1).err
    (project.root / "policy.md").write_text(POLICY)
    assert shop.sent_by("--base", "main") == {f"{KIND}\n{POLICY}"}


def test_a_renamed_prompt_can_be_declared_unchanged_and_an_edited_one_cannot(project, shop):
    commit(project, "agent.py", f'ROLE = "{ROLE}"\n')
    shop.edit("agent.py", ROLE, KIND)
    shop.sent_by("--base", "main")
    shop.apply()
    shop.edit("agent.py", "ROLE =", "SYSTEM =")
    assert "only renamed or moved" in project("check", "agent.py", code=1).err
    project("check", "--not-a-prompt", "agent.py")
    shop.edit("agent.py", KIND, LAX)
    assert "a prompt in it has changed" in project("check", "--not-a-prompt", "agent.py", code=1).err


def test_a_rejected_change_cannot_be_applied_a_file_at_a_time(project, shop):
    commit(project, "role.md", ROLE)
    commit(project, "policy.md", POLICY)
    shop.edit("role.md", ROLE, KIND)
    shop.edit("policy.md", POLICY, LAX)
    project("run", "--base", "main")
    project("reject")
    shop.sent_by("--candidate", "role.md", "--base", "main")
    project("apply", "--yes")
    shop.sent_by("--candidate", "policy.md", "--base", "main")
    assert "rejected" in project("apply", "--yes", code=1).err


def test_text_that_the_code_puts_in_the_middle_is_not_dropped(project, scene):
    shop = Shop(project, scene, f"{ROLE}\n{POLICY}\nBe brief.")
    commit(project, "role.md", f"{ROLE}\nBe brief.")
    shop.edit("role.md", ROLE, KIND)
    assert POLICY in project("run", "--candidate", "role.md", code=1).err


def test_files_that_changed_together_are_one_change(project, scene, shop):
    for name, text in {"role.md": ROLE, "policy.md": POLICY, "README.md": ROLE, "main.py": "limit = 1"}.items():
        commit(project, name, text)
    assert "No file that has changed" in project("verify", "--base", "main", code=1).err
    for name, edit in {"role.md": (ROLE, KIND), "policy.md": (POLICY, LAX), "README.md": (ROLE, "A shop.")}.items():
        shop.edit(name, *edit)
    shop.edit("main.py", "1", "2")
    assert "not verified: README.md, main.py" in project("run", "--base", "main").err
    assert shop.sent_by() == {f"{KIND}\n{LAX}"}
    assert "tracegrad apply --run run-0001" in project("check", "role.md", code=1).err
    project("apply", "--yes")
    project("revert")
    assert list(project.root.glob("*.receipt.json")) == []
    project("apply", "--yes")
    project.start_afresh(None)
    assert "2 of 2 sessions compared" in project("check", "role.md", "policy.md").out
    assert shop.sent_by("--base", "main") == set()
    shop.edit("policy.md", LAX, "Never refund.")
    assert "policy.md was edited after" in project("apply", "--yes", code=1).err
    assert stat.S_IMODE(project.store.stat().st_mode) == 0o700


def test_one_file_is_verified_with_the_edits_applied_to_the_others(project, shop):
    commit(project, "role.md", ROLE)
    commit(project, "policy.md", POLICY)
    shop.edit("role.md", ROLE, KIND)
    shop.edit("policy.md", POLICY, LAX)
    assert shop.sent_by("--candidate", "policy.md", "--base", "main") == {f"{ROLE}\n{LAX}"}
    assert shop.sent_by("--candidate", "role.md", "--base", "main") == {f"{KIND}\n{POLICY}"}
    assert "together with policy.md" in project("check", "role.md", code=1).err
    project("apply", "--yes")
    assert "no replay sent it together with role.md" in project("apply", "--yes", "--run", "run-0001", code=1).err
    project("check", "policy.md", code=1)
    assert shop.sent_by("--candidate", "policy.md", "--base", "main") == {f"{KIND}\n{LAX}"}
    project("apply", "--yes")
    project.start_afresh(None)
    project("check", "role.md", "policy.md")


def test_receipts_from_two_branches_do_not_pass_together(project, shop):
    commit(project, "role.md", ROLE)
    commit(project, "policy.md", POLICY)
    receipts = {}
    for name, edit in {"role.md": (ROLE, KIND), "policy.md": (POLICY, LAX)}.items():
        shop.edit(name, *edit)
        shop.sent_by("--candidate", name, "--base", "main")
        project("apply", "--yes")
        receipts[path] = (path := project.root / f"{name}.receipt.json").read_text()
        path.unlink()
    for path, text in receipts.items():
        path.write_text(text)
    project.start_afresh(None)
    assert "together with policy.md" in project("check", "role.md", code=1).err
    assert shop.sent_by("--base", "main") == {f"{KIND}\n{LAX}"}
    project("apply", "--yes")
    project("check", "role.md", "policy.md")


OTHERS = {
    "function.py": f'@agent.system_prompt\ndef f():\n    a = "{ROLE}"\n    b = "OTHER"\n    return a if vip else b\n',
    "classes.py": f'class Prompts:\n    BOOKING = "{ROLE}"\n    REFUNDS = "OTHER"\n',
    "prompts.yaml": f"prompts:\n  booking: {ROLE}\n  refunds: OTHER\n",
}


def test_a_string_that_no_replay_sent_may_not_change_unseen(project, shop):
    for (name, text), other in zip(OTHERS.items(), ["Be strict.", "Be strict.", "只凭收据退款。"], strict=True):
        commit(project, name, text.replace("OTHER", other))
        shop.edit(name, ROLE, KIND)
        shop.sent_by("--candidate", name, "--base", "main")
        shop.apply()
        project("check", name)
        shop.edit(name, other, other[1:])
        assert "may be a prompt" in project("check", name, code=1).err
        commit(project, "notes.txt", name)
        shop.edit(name, KIND, ROLE + " Cite.")
        assert "check --not-a-prompt" in project("verify", "--candidate", name, "--base", "main", code=1).err
        shop.edit(name, ROLE + " Cite.", KIND)
        assert "1 change declared to touch no prompt" in project("check", "--not-a-prompt", name).out
        (project.root / f"{name}.receipt.json").unlink()


def test_text_that_the_code_adds_is_never_dropped(project, shop):
    (project.root / "role.md").write_text(KIND)
    assert (
        f"lacks a part of the recorded prompt (“{POLICY}”)" in project("verify", "--candidate", "role.md", code=1).err
    )
    commit(project, "role.md", ROLE)
    shop.edit("role.md", ROLE, KIND)
    assert shop.sent_by("--candidate", "role.md") == {f"{KIND}\n{POLICY}"}
    (project.root / "whole.md").write_text(f"{ROLE}\n{POLICY}\n")
    (project.root / "new.md").write_text("Be brief.")
    assert shop.sent_by("--candidate", "new.md") == {"Be brief."}


def test_front_matter_is_not_sent(project, shop):
    text = f"---\nmodel: small\n---\nsystem:\n{ROLE}\n{POLICY}\n\nuser:\n{{{{question}}}}\n"
    (project.root / "a.prompty").write_text(text.replace(POLICY, f"Cite.\n{POLICY}"))
    assert shop.sent_by("--candidate", "a.prompty") == {f"{ROLE}\nCite.\n{POLICY}"}
    commit(project, "a.prompty", text)
    shop.edit("a.prompty", POLICY, LAX)
    assert shop.sent_by("--candidate", "a.prompty", "--base", "main") == {f"{ROLE}\n{LAX}"}
    shop.edit("a.prompty", "small", "large")
    assert "more than prompt strings" in project("verify", "--base", "main", code=1).err


def test_a_list_of_rules_gains_an_item_and_then_another(project, scene):
    shop, rules = Shop(project, scene, f"Rules:\n- {ROLE}\n- {POLICY}"), [ROLE, POLICY]
    commit(project, "rules.yaml", json.dumps({"rules": rules}))
    for rule in ("Cite the order.", "Be brief."):
        rules.append(rule)
        (project.root / "rules.yaml").write_text(json.dumps({"rules": rules}))
        assert shop.sent_by("--base", "main") == {"\n- ".join(["Rules:", *rules])}
        shop.apply()
        project("check", "rules.yaml")
    (project.root / "rules.yaml").write_text(json.dumps({"rules": [*rules, "Lie."]}))
    project("check", "rules.yaml", code=1)
