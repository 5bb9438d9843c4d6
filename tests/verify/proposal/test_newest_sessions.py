"""Which of an agent's last sessions a change is tried on. Outcomes are scripted by the in-process worker."""

from uuid import UUID

import pytest

from testkit.turns import CANDIDATE
from tracegrad_pipeline.kitaru.backend import KitaruBackend


@pytest.fixture
def ask(project, scene):
    sessions = ("--prompt", "prompt.md", "--agent", scene.agent, "--evaluator", scene.evaluator)
    return lambda command, *more, code=0: project(command, *sessions, "--candidate", *more, code=code)


def test_one_session_of_a_new_version_does_not_replace_the_cohort(project, scene, ask):
    scene.record(4)
    worker = scene.worker()
    ask("verify", "candidate.md", "--fail-on", "regression", code=4)
    newer = scene.kitaru.register_agent(scene.agent, "true", {}, None)
    scene.record(1, version_id=newer)
    project.start_afresh(None)
    again = ask("verify", "candidate.md", "--fail-on", "regression", code=4)
    assert ("has only 1 session" in again.err, "4 of 4 sessions compared" in again.out) == (True, True)
    scene.record(2, version_id=newer)
    project.start_afresh(None)
    assert "4 of 4 sessions compared" in ask("verify", "candidate.md", "--fail-on", "regression", code=4).out
    assert worker.agent_runs.total() == 4
    (project.root / "new.md").write_text(CANDIDATE + "Be kind.")
    assert "3 sessions" in ask("run", "new.md").out


def test_a_new_session_makes_nobody_pay_again(project, scene, ask):
    scene.record(3)
    worker = scene.worker()
    ask("verify", "candidate.md")
    scene.record(1)
    ask("run", "candidate.md")
    project("verify")
    (project.root / "new.md").write_text(CANDIDATE + "Be kind.")
    ask("verify", "new.md", "--candidate", "candidate.md")
    assert (worker.agent_runs.total(), set(worker.agent_runs.values())) == (6, {1})


def test_sessions_are_frozen_again_after_their_version_is_deleted(project, scene, ask):
    frozen = KitaruBackend(scene.connection).frozen_cohorts
    for _ in range(2):
        scene.record(2)
        ask("run", "candidate.md")
        deleted = frozen(scene.agent_id)[-1]
        scene.connection.call(scene.client.cohort_versions.delete(UUID(deleted.version_id)))
        ask("run", "candidate.md")
        assert frozen(scene.agent_id)[-1].display_version == deleted.display_version
