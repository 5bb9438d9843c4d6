import json

import pytest

from testkit.turns import BASELINE
from tracegrad_pipeline.kitaru.backend import KitaruBackend
from tracegrad_pipeline.text import prompt_hash

RULE = "- Look up the order before you answer."
EDITS = [
    {"edit": {"instruction_id": "i-1-00", "operation": "ADD"}, "before": RULE, "after": "\n- Always cite the order."},
    {"edit": {"instruction_id": "START", "operation": "ADD"}, "before": "", "after": "# Support\n"},
    {"edit": {"instruction_id": "END", "operation": "ADD"}, "before": "", "after": "- Be kind.\n"},
]


def write_proposal(project, edits=EDITS, base=BASELINE):
    folder = project.store / "runs/run-0003"
    folder.mkdir(parents=True)
    proposal = {
        "run_id": "run-0003",
        "template_file": "prompt.md",
        "base_prompt_hash": prompt_hash(base),
        "edits": edits,
    }
    (folder / "proposal.json").write_text(json.dumps(proposal))
    return folder


def test_a_subset_of_edits_needs_its_own_verification(project, scene):
    scene.prepare()
    folder = write_proposal(project)
    backend = KitaruBackend(scene.connection)
    fingerprint = {
        "cohort_version_id": backend.cohort(scene.cohort).version_id,
        "evaluator_id": backend.evaluator(scene.evaluator, {}, None).id,
        "evaluator_version": 1,
        "evaluation_name": "quality",
    }
    (folder / "kitaru-source.json").write_text(
        json.dumps({"fingerprint": fingerprint, "meta": {"agent_version_id": None}})
    )
    scene.kitaru.register_evaluator(scene.evaluator, b"def evaluate(view): ...")
    theirs = {path: path.read_bytes() for path in folder.iterdir()}

    assert "no finished verification" in project("apply", "--yes", code=1).err
    assert project.verify("--run", "run-0003")["evaluator_version"] == f"{scene.evaluator}@1"
    assert "--accept 0,2" in project("apply", "--yes", "--accept", "0,2", code=1).err
    project.verify("--accept", "0,2")
    project("apply", "--yes", "--accept", "2,0")

    assert project.prompt.read_text() == BASELINE + "- Always cite the order.\n- Be kind.\n"
    assert "Verdict: REVIEW" in project("report").out
    assert len(scene.runs()) == 2
    assert theirs == {path: path.read_bytes() for path in theirs}
    project("revert")
    assert project.prompt.read_text() == BASELINE
    assert project.run(None, "--json").json == {"run_id": "run-0004"}


@pytest.mark.parametrize(
    ("proposal", "arguments", "message"),
    [
        ({"base": "older"}, [], "prompt.md is stale"),
        ({"edits": [EDITS[0] | {"before": "- Gone."}]}, [], "edit 0 (i-1-00) is missing"),
        ({}, ["--accept", "3"], "no edit 3"),
        ({"edits": [{"edit": {}}]}, [], "not as the optimiser writes it"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_name(project, proposal, arguments, message):
    write_proposal(project, **proposal)
    for command in (["verify"], ["apply", "--yes", "--force"]):
        assert message in project(*command, *arguments, code=1).err


def test_the_optimisers_hash_may_cover_a_bom(project):
    project.prompt.write_text("\ufeff" + BASELINE)
    write_proposal(project, base="\ufeff" + BASELINE)
    project("apply", "--yes", "--accept", "1")
    assert project.prompt.read_text() == "\ufeff# Support\n" + BASELINE
