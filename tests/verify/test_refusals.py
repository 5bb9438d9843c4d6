"""Everything that is refused before spending. None of it may create anything in Kitaru."""

from uuid import UUID

import pytest
from kitaru.api_models.v1.agent_version import AgentVersionUpdateRequest, RunSpec, RuntimeCapabilities
from kitaru.api_models.v1.experiment import ExperimentUpdateRequest
from kitaru.api_models.v1.worker import WorkerScope

from testkit.turns import BASELINE, Tool, Turn
from tracegrad_pipeline.kitaru.backend import KitaruBackend


@pytest.fixture
def refusal(project, scene, proxy):
    def refused(*arguments):
        project.run(scene)
        said = project("verify", *arguments, code=1).err
        assert [request for request in proxy.requests if not request.startswith("GET")] == []
        return said

    return refused


def test_all_failed_checks_are_reported_together(scene, refusal):
    other = scene.kitaru.register_agent(scene.agent, "true", {})
    scene.record(1, version_id=None)
    scene.record(2, version_id=other)
    (unfinished,) = scene.record(1, lambda case: Turn(unfinished=True))
    scene.record(2)
    scene.freeze()
    said = refusal()
    for expected in (
        f"\n  {scene.version_id}: 3 sessions\n  {other}: 2 sessions\n  no agent version: 1 session\n",
        f"kitaru cohort version create {scene.cohort} --remove-session {unfinished}",
        f"No worker is polling for agent version {scene.agent}@1",
        f"No worker is polling for evaluator {scene.evaluator}@1. Start one: kitaru worker start --claim evaluator",
    ):
        assert expected in said


def test_an_empty_cohort(scene, refusal):
    scene.freeze()
    assert "is empty" in refusal()


@pytest.mark.parametrize(
    ("run_spec", "message"),
    [
        (None, "has no run spec"),
        (RunSpec(command="x", runtime_capabilities=RuntimeCapabilities(overrides=False)), "overrides = false"),
        (RunSpec(command="x", runtime_capabilities=RuntimeCapabilities(tool_policies=False)), "tool_policies = false"),
    ],
)
def test_an_agent_version_that_cannot_be_replayed(scene, refusal, run_spec, message):
    scene.prepare(1)
    scene.connection.call(
        scene.client.agent_versions.update(UUID(scene.version_id), AgentVersionUpdateRequest(run_spec=run_spec))
    )
    assert message in refusal()


@pytest.mark.parametrize(
    ("scope", "uncovered"),
    [
        ({"claims": [{"kind": "agent"}]}, ["evaluator"]),
        ({"claims": [{"kind": "agent", "agent_version_id": UUID(int=1)}, {"kind": "evaluator"}]}, ["agent"]),
        (
            {
                "claims": [{"kind": "agent"}, {"kind": "evaluator"}],
                "selectors": [{"key": "gpu", "values": ["a"], "required": True}],
            },
            ["agent", "evaluator"],
        ),
    ],
)
def test_a_worker_must_cover_both_the_agent_version_and_the_evaluator(scene, refusal, scope, uncovered):
    scene.prepare(1, scope=WorkerScope.model_validate(scope))
    said = refusal()
    assert [kind for kind in ("agent", "evaluator") if f"polling for {kind}" in said] == uncovered


@pytest.mark.parametrize(
    ("turn", "messages"),
    [
        (
            lambda case: Turn(prompt=BASELINE.replace("Look up", "Find")),
            ["At most 0 of 4", "+- Find the", "as --prompt"],
        ),
        (lambda case: Turn(prompt=f"You help customer {case.n}."), ["+You help customer ", "Give its template"]),
        (
            lambda case: Turn(error="APIStatusError: 503" if case.n else None),
            ["3 of 4 sessions cannot be compared. Each died on an error of the model's provider"],
        ),
        (
            lambda case: Turn(tools=[Tool("web_search", attributes={"provider_native": True})]),
            ["provider-side tools (web_search)"],
        ),
    ],
)
def test_a_cohort_that_cannot_give_an_answer(scene, refusal, turn, messages):
    scene.prepare(4, turn)
    said = refusal()
    assert [message for message in messages if message not in said] == []


def test_a_deleted_cohort_and_evaluator(project, scene):
    scene.prepare(1)
    project.run(scene)
    backend = KitaruBackend(scene.connection)
    scene.connection.call(scene.client.cohort_versions.delete(UUID(backend.cohort(scene.cohort).version_id)))
    scene.connection.call(scene.client.evaluators.delete(UUID(backend.evaluator(scene.evaluator, {}, None).id)))
    assert project("verify", code=1).err.count("is not on this server") == 2


def test_an_unsupported_server(project, scene, proxy):
    scene.prepare(1)
    project.run(scene)
    info = b'{"version": "0.22.1", "auth_scheme": "none"}'
    proxy.after = lambda request: (200, "application/json", info) if "/info" in request else None
    assert "Kitaru 0.22.1, and only 0.27" in project("verify", code=1).err


def test_an_experiment_of_our_name_with_another_policy_is_not_adopted(project, scene, proxy):
    scene.prepare(1)
    project.run(scene)
    proxy.before = lambda request: (400, "application/json", b"{}") if request.endswith("/runs") else None
    project("verify", code=1)
    proxy.before = lambda request: None
    tampered = ExperimentUpdateRequest.model_validate({"tool_policy": {"default": {"type": "passthrough"}}})
    scene.connection.call(scene.client.experiments.update(scene.experiments()[0].id, tampered))
    assert "it differs in tool_policy" in project("verify", code=1).err
    assert scene.runs() == []


def test_names_resolve_or_list_what_exists(project, scene, connection):
    scene.prepare(1)
    files = ("run", "--prompt", "prompt.md", "--candidate", "candidate.md")
    assert scene.cohort in project(*files, "--cohort", scene.cohort[:-1], code=1).err
    assert "Its versions: 1 (week-34)" in project(*files, "--cohort", f"{scene.cohort}@9", code=1).err
    assert "No evaluator has scored" in project(*files, "--cohort", f"{scene.cohort}@week-34").err
    assert scene.evaluator in project(*files, "--cohort", scene.cohort, "--evaluator", scene.evaluator[:-1], code=1).err
    project.run(scene)
    project.verify()
    assert f"scored by {scene.evaluator}@1" in project(*files, "--cohort", scene.cohort).out
    assert f"{scene.evaluator}/quality" in project.run(scene, "--evaluation", "qualty", code=1).err

    scene.kitaru.register_agent(f"{scene.agent}-2", "true", {})
    scene.kitaru.register_cohort(scene.cohort, f"{scene.agent}-2", [])
    assert f"{scene.agent}/{scene.cohort}" in project.run(scene, code=1).err
    assert "1 session" in project(*files, "--cohort", f"{scene.agent}/{scene.cohort}").out


def test_an_estimate_needs_no_worker_and_max_cost_refuses_above_it(project, scene, refusal):
    scene.record(4)
    scene.freeze()
    project.run(scene)
    estimate = project.verify("--estimate", "--repeat", "2", "--control")
    assert (estimate["sessions"], estimate["runs"], estimate["model_calls"], estimate["tokens"]) == (4, 3, 24, 840)
    assert estimate["cost"] == pytest.approx(0.08 * 840 / 248)
    scene.worker()
    assert "above --max-cost $0.0500" in refusal("--max-cost", "0.05")


def test_an_unknown_cost_is_never_zero(project, scene, refusal):
    scene.prepare(2, lambda case: Turn(cost=None))
    assert "recorded no cost" in refusal("--max-cost", "100")
    assert "Cost            unknown" in project("verify", "--estimate").out


def test_a_mistyped_name_is_never_ignored(project, scene):
    scene.prepare(1)
    project.run(scene)
    project.verify()
    for table, near in ((scene.evaluator + "x", scene.evaluator), (f"{scene.evaluator}.evaluations.qualty", "quality")):
        project.settings(f"[evaluators.{table}]\nlower_is_better = true")
        assert f"Did you mean '{near}'" in project("verify", code=1).err
    project.settings("")
    assert "No evaluation is named 'nope'" in project("verify", "--rerun", "--fail-on", "nope:regression", code=1).err
    assert "cohort" in project.run(None, "--cohort", "", code=1).err
    assert len(scene.runs()) == 1
    project.candidate.write_text("Edited since.")
    project.settings('[kitaru]\ncohort = "another"')
    said = project("verify").err
    assert "candidate.md changed after run-0001" in said
    assert "`cohort` in tracegrad.toml changed after run-0001" in said
