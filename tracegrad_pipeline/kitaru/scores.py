"""Reading scores, and asking for those that paid sessions lack."""

from collections.abc import Sequence
from uuid import UUID

from kitaru.api_models.v1.evaluation import EvaluationBatchCreateRequest, EvaluationListParams
from kitaru.api_models.v1.evaluator import EvaluatorListParams
from kitaru.api_models.v1.task import TaskListParams
from kitaru.api_models.v1.ui import EvaluationAggregateResponse, EvaluationStats
from kitaru.client import ServerError
from pydantic import ValidationError

from tracegrad_pipeline.kitaru.catalog import Catalog, evaluator_config
from tracegrad_pipeline.kitaru.filters import PAGE, all_of, among, where
from tracegrad_pipeline.model.catalog import Evaluator
from tracegrad_pipeline.model.session import Evaluation
from tracegrad_pipeline.model.trial import Aggregate, Figures


def _figures(stats: EvaluationStats) -> Figures:
    return Figures(count=stats.count, mean=stats.mean, pass_rate=stats.pass_rate)


class Scores(Catalog):
    def run_scores(self, run_id: str, *, with_aggregates: bool) -> tuple[list[Evaluation], list[Aggregate]]:
        evaluations = self.connection.start(self.evaluations(where("experiment_run_id", run_id)))

        async def read() -> list[EvaluationAggregateResponse]:
            # /api/v1/ui/ serves Kitaru's own pages and promises nothing to others. It is the likeliest thing
            # to move, which the pin to one minor version contains. We use it so our figures equal the UI's.
            try:
                response = await self.client.request(
                    "GET", f"/api/v1/ui/experiment-runs/{run_id}/evaluation-aggregates"
                )
                return [EvaluationAggregateResponse.model_validate(group) for group in response.json()]
            except (ServerError, ValidationError):
                return []  # As when its sum of scores overflows. The same figures are then worked out here.

        aggregates = [
            Aggregate(
                evaluator_version_id=str(group.evaluator_version_id),
                name=group.name,
                baseline=_figures(group.baseline),
                candidate=_figures(group.result),
            )
            for group in (self.connection.call(read()) if with_aggregates else [])
        ]
        return evaluations.result(), aggregates

    def agent_scorers(self, agent_id: str) -> list[str]:
        params = EvaluationListParams(filter=where("agent_id", agent_id), size=PAGE // 5, sort="created:desc")
        recent = self.connection.start(self.client.evaluations.list(params))
        scoped = self.connection.all(self.client.evaluators.iter(EvaluatorListParams(size=PAGE)))
        names = [row.evaluator_name for row in recent.result().items if row.evaluator_name]
        names += [each.name for each in scoped if str(each.agent_id) == agent_id]
        return sorted({name for name in names if not name.startswith("tracegrad-")})

    def being_scored(self, evaluator: Evaluator) -> dict[str, str]:
        unfinished = all_of(where("kind", "evaluator"), among("status", ["pending", "claimed", "running"]))
        tasks = self.connection.all(self.client.tasks.iter(TaskListParams(filter=unfinished, size=PAGE)))
        ours = (task for task in tasks if str(task.plugin_version_id) == evaluator.version_id)
        return {str(task.input_session_id): str(task.job_id) for task in ours}

    def start_scoring(self, sessions: Sequence[str], evaluator: Evaluator) -> str:
        request = EvaluationBatchCreateRequest(
            input_session_ids=list(map(UUID, sessions)), evaluators=[evaluator_config(evaluator)]
        )
        return str(self.connection.call(self.client.evaluations.create(request)).id)
