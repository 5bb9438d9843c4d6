"""`VerificationBackend` on Kitaru's experiments."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal
from uuid import UUID

from kitaru.api_models.v1.experiment import ExperimentCreateRequest, ExperimentListParams, ExperimentResponse
from kitaru.api_models.v1.experiment_run import (
    ExperimentRunCreateRequest,
    ExperimentRunListParams,
    ExperimentRunResponse,
)
from kitaru.api_models.v1.filter import Filter, FilterOp
from kitaru.api_models.v1.replay import BaselineEvaluationMode, ReplayListParams, ReplayStatus
from kitaru.api_models.v1.replay_config import ReplayOverride, ToolPolicy
from kitaru.api_models.v1.ui import EvaluationAggregateResponse, EvaluationStats

from tracegrad_pipeline.errors import Conflict, NotFound, Refusal
from tracegrad_pipeline.kitaru.catalog import evaluator_config, read_replay
from tracegrad_pipeline.kitaru.cohorts import Cohorts
from tracegrad_pipeline.kitaru.filters import PAGE, all_of, among, where
from tracegrad_pipeline.model.run import TOOL_POLICY, Experiment
from tracegrad_pipeline.model.session import Evaluation
from tracegrad_pipeline.model.trial import Aggregate, ExperimentRun, Figures, Progress, Replay

# Each replay's row repeats the whole prompt.
_REPLAY_PAGE = 200


def _request(experiment: Experiment) -> ExperimentCreateRequest:
    return ExperimentCreateRequest(
        name=f"tracegrad-{experiment.fingerprint}",
        description=f"A system prompt verified by tracegrad on {experiment.target.cohort.label}",
        agent_id=UUID(experiment.agent.agent_id),
        override=ReplayOverride(system_prompt=experiment.prompt),
        tool_policy=ToolPolicy.model_validate(TOOL_POLICY),
        evaluators=[evaluator_config(each) for each in experiment.target.evaluators],
    )


def _differences(found: ExperimentResponse, sent: ExperimentCreateRequest) -> list[str]:
    def scoring(each: ExperimentResponse | ExperimentCreateRequest) -> dict[tuple[str, int | None], object]:
        # The server fills in a default connection, so that is left out.
        return {(config.evaluator, config.version): config.params for config in each.evaluators}

    def replaying(each: ExperimentResponse | ExperimentCreateRequest) -> dict[str, object]:
        settings = each.model_dump(include={"agent_id", "override", "tool_policy"})
        return settings | {"evaluators": scoring(each)}

    theirs = replaying(found)
    return [name for name, value in replaying(sent).items() if theirs[name] != value]


def _run(run: ExperimentRunResponse) -> ExperimentRun:
    return ExperimentRun(
        id=str(run.id),
        experiment_id=str(run.experiment_id),
        number=run.number,
        status=run.status.value,
        created=run.created,
        ended=run.ended_at,
        progress=Progress(**run.progress.model_dump()),
    )


def _figures(stats: EvaluationStats) -> Figures:
    return Figures(count=stats.count, mean=stats.mean, pass_rate=stats.pass_rate)


class KitaruBackend(Cohorts):
    def _find_experiment(self, sent: ExperimentCreateRequest) -> ExperimentResponse | None:
        params = ExperimentListParams(filter=where("name", sent.name))
        for found in self.connection.all(self.client.experiments.iter(params)):
            if differences := _differences(found, sent):
                raise Refusal(
                    f"Experiment {sent.name} exists, but not as tracegrad would have made it (it differs in "
                    f"{', '.join(differences)}). Rename it: kitaru experiment update {found.id} --name OTHER"
                )
            return found
        return None

    def experiment_runs(self, experiment: Experiment) -> list[ExperimentRun]:
        found = self._find_experiment(_request(experiment))
        if found is None:
            return []
        # Anyone can start this experiment on other sessions or other code; such runs are not ours.
        ours = all_of(
            where("experiment_id", str(found.id)),
            where("cohort_version_id", experiment.target.cohort.version_id),
            where("agent_version_id", experiment.agent.id),
        )
        runs = self.connection.all(self.client.experiment_runs.iter(ExperimentRunListParams(filter=ours, size=PAGE)))
        return [_run(run) for run in runs]

    def start_run(self, experiment: Experiment, *, idempotency_key: str) -> ExperimentRun:
        sent = _request(experiment)
        with suppress(Conflict):
            self.connection.call(self.client.experiments.create(sent))
        found = self._find_experiment(sent)
        if found is None:
            raise Refusal(f"Experiment {sent.name} was deleted as it was made. Run the command again.")
        request = ExperimentRunCreateRequest(
            cohort_version_id=UUID(experiment.target.cohort.version_id),
            agent_version_id=UUID(experiment.agent.id),
            baseline_evaluation_mode=BaselineEvaluationMode.IF_MISSING,
        )
        key = f"{found.id}-{idempotency_key}"
        return _run(self.connection.call(self.client.experiments.start_run(found.id, request, idempotency_key=key)))

    def experiment_run(self, run_id: str) -> ExperimentRun:
        return _run(self.connection.call(self.client.experiment_runs.get(UUID(run_id))))

    def cancel_run(self, run_id: str) -> None:
        with suppress(Conflict, NotFound):
            self.connection.call(self.client.experiment_runs.cancel(UUID(run_id)))

    def replays(
        self, run_id: str, which: Literal["past_agent", "unsuccessful"], baseline_ids: Sequence[str] = ()
    ) -> list[Replay]:
        conditions: list[Filter] = [
            where("experiment_run_id", run_id),
            where("status", ReplayStatus.PENDING, FilterOp.NE)
            if which == "past_agent"
            else among("status", [ReplayStatus.FAILED, ReplayStatus.CANCELED]),
        ]
        if baseline_ids:
            conditions.append(among("baseline_session_id", baseline_ids))

        async def read() -> list[Replay]:
            params = ReplayListParams(filter=all_of(*conditions), size=_REPLAY_PAGE)
            return [read_replay(row) async for row in self.client.replays.iter(params)]

        return self.connection.call(read())

    def scores(self, run_id: str) -> tuple[list[Evaluation], list[Aggregate]]:
        evaluations = self.connection.start(self.evaluations(where("experiment_run_id", run_id)))
        # /api/v1/ui/ serves Kitaru's own pages and promises nothing to others. It is the likeliest thing
        # to move, which the pin to one minor version contains. We use it so our figures equal the UI's.
        path = f"/api/v1/ui/experiment-runs/{run_id}/evaluation-aggregates"

        async def read() -> list[EvaluationAggregateResponse]:
            response = await self.client.request("GET", path)
            return [EvaluationAggregateResponse.model_validate(group) for group in response.json()]

        aggregates = [
            Aggregate(
                evaluator_version_id=str(group.evaluator_version_id),
                name=group.name,
                baseline=_figures(group.baseline),
                candidate=_figures(group.result),
            )
            for group in self.connection.call(read())
        ]
        return evaluations.result(), aggregates
