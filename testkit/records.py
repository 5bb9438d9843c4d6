"""Hand-built records for the rules and reports that need no server."""

from datetime import UTC, datetime, timedelta

from testkit.turns import BASELINE, CANDIDATE
from tracegrad_pipeline.model.catalog import AgentVersion, Cohort, Evaluator, Target
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.proposal import Proposal, Readiness, ValidatedCohort
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.model.session import Evaluation, ModelCall, ToolCall, Trace, Usage
from tracegrad_pipeline.model.trial import (
    Attempt,
    Evidence,
    ExperimentRun,
    Note,
    Progress,
    Replay,
    RequestProgress,
    Trial,
)
from tracegrad_pipeline.rules.cohort import Adapter, CohortAssessor
from tracegrad_pipeline.rules.scores import counted_scores
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.text import trimmed_hash
from tracegrad_pipeline.verify.comparison import conclude, publish
from tracegrad_pipeline.verify.context import VerificationContext, rewriters_for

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


class Prompts:
    """Every prompt that a hand-built trace has named, in place of the cache that `Traces` keeps."""

    parts = {}
    prompt = parts.__getitem__

    @staticmethod
    def remember(traces):
        pass

    @staticmethod
    def stub_for(tool, baselines):
        """A hand-built trace holds only the hash of a result."""


def model_call(prompt, **fields):
    Prompts.parts[trimmed_hash(prompt)] = [prompt]
    return ModelCall(**{"speaker": "", "root": True, "prompt_hash": trimmed_hash(prompt), "model": "m"} | fields)


def tool_call(result="r", outcome="ran", name="get_order", arguments=None, **fields):
    arguments = {"order": 1} if arguments is None else arguments
    return ToolCall(name=name, arguments=arguments, outcome=outcome, result_hash=result, **fields)


def trace(session_id, prompt, number=1, **fields):
    defaults = {"model_calls": [model_call(prompt)], "tool_calls": [], "usage": Usage(), "framework": "pydantic_ai"}
    return Trace(session_id=session_id, number=number, created=EPOCH, **defaults | fields)


def evaluation(session_id, score, name="quality", **fields):
    defaults = {"evaluator": "quality", "evaluator_version": 1, "evaluator_version_id": "e1", "params_hash": digest({})}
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


def context(the_run, baselines, tables=None, tools=None, **options):
    proposal = Proposal(
        run=the_run,
        target=the_run.target,
        options=Options(**options),
        evaluators=tables or {},
        tools=tools or {},
        request_id="request",
    )
    agents = {"baseline": AGENT, "candidate": AGENT}
    readiness = Readiness(
        proposal=proposal, dashboard_url="http://127.0.0.1:8000", account_id="me", agents=agents, workers_checked=True
    )
    adapter = Adapter(baselines[0].framework)
    assessor = CohortAssessor(baselines, rewriters_for(proposal, Prompts.prompt), Prompts.prompt, adapter)
    assessment = assessor.assessment(proposal.options, has_tool_rules=bool(tools))
    cohort = ValidatedCohort(
        readiness=readiness, baselines=baselines, framework=adapter.framework, assessment=assessment
    )
    return VerificationContext(cohort, Prompts, None)


def evidence(asked, replays, evaluations, controls=(), number=1, **note):
    """A replay that names no run is one session's own."""
    started = experiment_run(number)
    attempt = Attempt(
        id=f"x{number}",
        name="x",
        number=number,
        created=started.created,
        owner_id="me",
        identity=f"x{number}",
        began=started.created,
        note=Note(**note),
        scorings=[],
        sends="",
        runs=[started],
    )

    def trial(side, bought):
        lines = {}
        for replay in bought:
            lines.setdefault(replay.baseline_id, []).append(replay)
        return Trial(
            address=asked.proposal.address(side),
            attempt=attempt if bought or side == "candidate" else None,
            replays=lines,
        )

    scores = counted_scores(evaluations, asked.proposal.target.evaluators, EPOCH)
    return Evidence(
        candidate=trial("candidate", replays),
        baseline=trial("baseline", controls),
        scores=scores,
        purchases=RequestProgress(),
    )


def comparison(the_run, baselines, replays, evaluations, tables=None):
    """As one experiment run."""
    asked = context(the_run, baselines, tables)
    in_a_run = [each.model_copy(update={"id": "run1", "run_id": "run1"}) for each in replays]
    return conclude(asked, evidence(asked, in_a_run, evaluations)).verification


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
    asked = context(the_run, baselines)
    scored = [each.model_copy(update={"params_hash": the_run.target.evaluators[0].identity[1]}) for each in evaluations]
    in_a_run = [each.model_copy(update={"run_id": f"run{attempt}"}) for each in replays]
    conclusion = conclude(asked, evidence(asked, in_a_run, scored, number=attempt))
    store.save_run(the_run)
    publish(store, asked.proposal, conclusion)
    return conclusion.verification
