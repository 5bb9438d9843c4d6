"""Hand-built records for the rules and reports that need no server."""

from datetime import UTC, datetime, timedelta

from testkit.turns import BASELINE, CANDIDATE
from tracegrad_pipeline.model.catalog import AgentVersion, Evaluator
from tracegrad_pipeline.model.run import TOOL_POLICY, Cohort, Experiment, Run, Target, verification_id
from tracegrad_pipeline.model.session import Evaluation, ModelCall, ToolCall, Trace, Usage
from tracegrad_pipeline.model.trial import ExperimentRun, Progress, Replay, ReplayResults, RunEvidence
from tracegrad_pipeline.model.verdict import Verification
from tracegrad_pipeline.rules.comparison import compare
from tracegrad_pipeline.rules.scoring import Reading
from tracegrad_pipeline.text import trimmed_hash

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
AGENT = AgentVersion(
    id="v1",
    agent_id="a",
    agent_name="support",
    version=1,
    run_spec_hash="s",
    takes_overrides=True,
    takes_tool_policies=True,
)
TARGET = Target(
    cohort=Cohort(name="production", version=1, display_version="week-34", version_id="c1", agent_id="a", size=4),
    agent_version_id="v1",
    evaluators=[Evaluator(id="e", name="quality", version=1, version_id="e1", params={})],
)


def model_call(prompt, **fields):
    return ModelCall(**{"path": "run/model", "root": True, "prompt_hash": trimmed_hash(prompt), "model": "m"} | fields)


def tool_call(result="r", outcome="ran", key="k", arguments="order=1", **fields):
    return ToolCall(name="get_order", arguments=arguments, key=key, outcome=outcome, result_hash=result, **fields)


def trace(session_id, prompt, number=1, **fields):
    defaults = {"model_calls": [model_call(prompt)], "tool_calls": [], "messages_hash": "h", "usage": Usage()}
    return Trace(session_id=session_id, number=number, created=EPOCH, **defaults | fields)


def evaluation(session_id, score, name="quality", **fields):
    defaults = {"evaluator": "quality", "evaluator_version": 1, "evaluator_version_id": "e1", "params_hash": "p"}
    return Evaluation(session_id=session_id, name=name, score=score, **defaults | fields)


def experiment_run(number=1, status="completed", start=None, end=..., completed=1):
    start = number * 10 if start is None else start
    end = (None if status in ("running", "canceling") else start + 5) if end is ... else end
    return ExperimentRun(
        id=f"run{number}",
        experiment_id="x",
        number=number,
        status=status,
        created=EPOCH + timedelta(seconds=start),
        ended=None if end is None else EPOCH + timedelta(seconds=end),
        progress=Progress(pending=0, evaluating=0, completed=completed, failed=0, canceled=0, total=completed),
    )


def run(run_id="run-0001", baseline=BASELINE, candidate=CANDIDATE, **fields):
    defaults = {"prompt_file": "prompt.md", "candidate_file": "candidate.md", "target": TARGET}
    return Run(id=run_id, created=EPOCH, baseline=baseline, candidate=candidate, **defaults | fields)


def comparison(the_run, baselines, replays, evaluations, readings=None, attempt=1):
    experiment = Experiment(prompt=the_run.candidate, target=the_run.target, agent=AGENT)
    evidence = RunEvidence(
        fingerprint=experiment.fingerprint,
        run=experiment_run(attempt),
        replays=replays,
        evaluations=evaluations,
        aggregates=[],
    )
    readings = readings or {"quality/quality": Reading()}
    return compare(the_run, experiment, baselines, ReplayResults(primary=evidence), readings, 0.5)


def store_verification(store, the_run, scores, answer=lambda n, side: f"{side} answer {n}", attempt=1):
    """`scores` holds (baseline, candidate) for each session; a text in place of the second is a replay's error."""
    baselines, replays, evaluations = [], [], []
    for n, (before, after) in enumerate(scores, 1):
        baselines.append(trace(f"b{n}", the_run.baseline, n, question=f"question {n}", answer=answer(n, "old")))
        evaluations.append(evaluation(f"b{n}", before, passed=before >= 0.5))
        if isinstance(after, str):
            replays.append(Replay(baseline_id=f"b{n}", status="failed", error=after))
            continue
        result = trace(f"r{n}", the_run.candidate, answer=answer(n, "new"))
        replays.append(Replay(baseline_id=f"b{n}", status="completed", result_id=f"r{n}", result=result))
        evaluations.append(evaluation(f"r{n}", after, passed=after >= 0.5, explanation=f"because {n}"))
    compared = comparison(the_run, baselines, replays, evaluations, attempt=attempt)
    verification = Verification(
        id=verification_id(the_run, compared.result.verification_fingerprint, f"run{attempt}"),
        run_id=the_run.id,
        target=the_run.target,
        tool_policy=TOOL_POLICY,
        experiment_id="x",
        attempt=attempt,
        attempted_at=experiment_run(attempt).created,
        extra_experiment_run_ids=[],
        dashboard_url="http://127.0.0.1:8000",
        result=compared.result,
        sessions=compared.sessions,
    )
    store.save_run(the_run)
    store.save_excerpts(verification.id, compared.excerpts)
    store.save_verification(verification)
    return verification
