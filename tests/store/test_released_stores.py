"""What users stored with a release opens, whole. Add a folder for each new format, and never edit an old one."""

import json
import shutil
from pathlib import Path

import pytest

from testkit.project import Project
from testkit.turns import BASELINE
from tracegrad_pipeline.model.decision import Decisions, Receipt
from tracegrad_pipeline.model.options import PROMISES
from tracegrad_pipeline.model.proposal import Proposal
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.model.verdict import Conclusion, Excerpts, Verification
from tracegrad_pipeline.shadow.batch import Batch
from tracegrad_pipeline.store.formats import read_record

# The other assets are copies of what Kitaru holds. test_first_release.py shows them worked out again.
MODELS = {
    "*.receipt.json": Receipt,
    "pipeline-run.json": Run,
    "pipeline-decisions.json": Decisions,
    "verification/*.json": Verification,
    "excerpts/*.json": Excerpts,
    "batch.json": Batch,
    "proposal.json": Proposal,
    "comparison.json": Conclusion,
}


def holds(opened, stored):
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items() if key not in PROMISES)
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


@pytest.fixture(params=sorted(Path(__file__).with_name("stores").iterdir()), ids=lambda path: path.name)
def released(request, tmp_path):
    project = Project(tmp_path)
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    (tmp_path / "store").rename(project.store)
    return project


@pytest.mark.parametrize("pattern", MODELS)
def test_every_stored_value_is_read(released, pattern):
    paths = list(released.root.rglob(pattern))
    assert paths
    for path in paths:
        assert holds(read_record(path, MODELS[pattern]).model_dump(mode="json"), json.loads(path.read_text()))


def test_the_commands_work_on_it(released):
    assert "Held on all 2 repeats while the control stayed put: 1 improved, 1 regressed" in released("report").out
    released("check", "prompt.md")
    released("revert")
    assert released.prompt.read_text() == BASELINE
    released("apply", "--yes")
