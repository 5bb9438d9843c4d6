"""`ShadowBackend` on standalone Kitaru replays.

The only module that builds a passthrough tool policy. import-linter keeps it off the verify path.
"""

from collections.abc import Sequence
from uuid import UUID

from kitaru.api_models.v1.plugin import EvaluatorConfig
from kitaru.api_models.v1.replay import BaselineEvaluationMode, ReplayCreateRequest, ReplayListParams
from kitaru.api_models.v1.replay_config import (
    HistoryConfig,
    HistoryScope,
    PassthroughConfig,
    ToolConfig,
    ToolPolicy,
    ToolPolicyOnMiss,
)
from kitaru.api_models.v1.task import TaskListParams, TaskStatus

from tracegrad_pipeline.kitaru.catalog import evaluator_config, read_replay
from tracegrad_pipeline.kitaru.filters import IN_LIMIT, all_of, among, missing, where
from tracegrad_pipeline.kitaru.marks import Marking
from tracegrad_pipeline.kitaru.policies import override, tool_entries
from tracegrad_pipeline.kitaru.production import Production
from tracegrad_pipeline.kitaru.registry import Registry, marker
from tracegrad_pipeline.model.trial import Dispatch, Replay
from tracegrad_pipeline.shadow.batch import Batch, Sample
from tracegrad_pipeline.shadow.ports import AgentTask
from tracegrad_pipeline.shadow.request import Tools


def _default(tools: Tools) -> ToolConfig:
    if tools == "live":
        return PassthroughConfig()
    return HistoryConfig(scope=HistoryScope.BASELINE, on_miss=ToolPolicyOnMiss.FAIL)


def _marker(batch: Batch) -> EvaluatorConfig:
    return marker(f"{batch.id}-{batch.token}")


class KitaruShadow(Production, Marking, Registry):
    def batch_replays(self, batch: Batch, session_ids: Sequence[str]) -> dict[str, Replay]:
        if not session_ids:
            return {}
        standalone = all_of(among("baseline_session_id", session_ids), missing("experiment_run_id"))
        rows = self.connection.all(self.client.replays.iter(ReplayListParams(filter=standalone, size=IN_LIMIT)))
        params = _marker(batch).params
        ours = [read_replay(row) for row in rows if any(config.params == params for config in row.evaluators)]
        withdrawn = {replay_id for sample in batch.samples for replay_id in sample.withdrawn}
        return {replay.baseline_id: replay for replay in ours if replay.id not in withdrawn}

    def agent_tasks(self, job_ids: Sequence[str]) -> dict[str, AgentTask]:
        if not job_ids:
            return {}
        params = TaskListParams(filter=all_of(among("job_id", job_ids), where("kind", "agent")), size=IN_LIMIT)
        return {
            str(task.job_id): AgentTask(
                queued=task.status is TaskStatus.PENDING,
                withdrawn=task.status is TaskStatus.CANCELED and task.attempt == 0,
            )
            for task in self.connection.all(self.client.tasks.iter(params))
        }

    def start_replay(self, batch: Batch, sample: Sample, dispatch: Dispatch) -> None:
        request = ReplayCreateRequest(
            baseline_session_id=UUID(sample.session_id),
            agent_version_id=UUID(batch.agent.id),
            override=override(dispatch),
            tool_policy=ToolPolicy(default=_default(batch.request.tools), tools=tool_entries(dispatch, None)),
            evaluators=[*map(evaluator_config, batch.evaluators), _marker(batch)],
            baseline_evaluation_mode=BaselineEvaluationMode.NONE,
        )
        key = "-".join([batch.token, sample.session_id, *sample.withdrawn[-1:]])
        self.connection.call(self.client.replays.create(request, idempotency_key=key))
