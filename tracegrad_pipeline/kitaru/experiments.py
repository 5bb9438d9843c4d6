"""Attempts, each of which is one Kitaru experiment, and their runs.

An experiment's name is unique, so of all who race to open an attempt exactly one does.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal
from uuid import UUID

from kitaru.api_models.v1.experiment import (
    ExperimentCreateRequest,
    ExperimentListParams,
    ExperimentResponse,
    ExperimentUpdateRequest,
)
from kitaru.api_models.v1.experiment_run import (
    ExperimentRunCreateRequest,
    ExperimentRunListParams,
    ExperimentRunResponse,
)
from kitaru.api_models.v1.filter import Filter, FilterOp
from kitaru.api_models.v1.plugin import EvaluatorConfig
from kitaru.api_models.v1.replay import BaselineEvaluationMode, ReplayListParams, ReplayStatus
from pydantic import ValidationError

from tracegrad_pipeline.errors import Conflict, NotFound, Refusal
from tracegrad_pipeline.kitaru import policies
from tracegrad_pipeline.kitaru.catalog import evaluator_config, read_replay, read_scorings
from tracegrad_pipeline.kitaru.filters import PAGE, all_of, among, any_of, in_chunks, negated, where
from tracegrad_pipeline.kitaru.registry import Registry, marker
from tracegrad_pipeline.model.catalog import Evaluator
from tracegrad_pipeline.model.trial import Address, Attempt, Dispatch, ExperimentRun, Note, Progress, Replay
from tracegrad_pipeline.text import trimmed_hash

_PREFIX = "tracegrad-trial-"
_FIRST_RELEASE = re.compile(r"tracegrad-[0-9a-f]{32}")
_HEADING = "Replays that tracegrad has bought. It reads the next line, so leave that as it is.\n"
# Each replay's row repeats the whole prompt.
_REPLAY_PAGE = 200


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


def _note(experiment: ExperimentResponse) -> Note | None:
    try:
        return Note.model_validate_json((experiment.description or "").rpartition("\n")[2])
    except ValidationError:
        return None


def _attempt(experiment: ExperimentResponse, runs: Sequence[ExperimentRun]) -> Attempt:
    if not policies.is_ours(experiment.tool_policy):
        raise Refusal(
            f"Experiment {experiment.name} exists, but not as tracegrad would have made it (it differs in "
            f"tool_policy). Rename it: kitaru experiment update {experiment.id} --name OTHER"
        )
    note = _note(experiment)
    return Attempt(
        id=str(experiment.id),
        name=experiment.name,
        number=int(experiment.name.rpartition("-")[2]) if experiment.name.startswith(_PREFIX) else 0,
        created=experiment.created,
        owner_id=str(experiment.owner_id),
        identity=str(experiment.id),
        began=experiment.created,
        note=note or Note(),
        note_is_stored=note is not None,
        scorings=read_scorings(experiment.evaluators),
        sends=policies.sends(experiment.override, experiment.tool_policy),
        runs=sorted((run for run in runs if run.experiment_id == str(experiment.id)), key=lambda run: run.number),
    )


def _description(note: Note) -> str:
    return _HEADING + note.model_dump_json(exclude_defaults=True)


def _belongs(experiment: ExperimentResponse, address: Address) -> bool:
    if not _FIRST_RELEASE.fullmatch(experiment.name):
        return bool(re.fullmatch(rf"{_PREFIX}{address.key}-\d+", experiment.name))
    sent = experiment.override.system_prompt if experiment.override else None
    return sent is not None and trimmed_hash(sent) == address.whole_prompt and policies.is_ours(experiment.tool_policy)


class Experiments(Registry):
    def evaluator_configs(self, evaluators: Sequence[Evaluator]) -> list[EvaluatorConfig]:
        return [evaluator_config(each) for each in evaluators] or [marker("verify")]

    def _experiments(self, which: Filter) -> list[ExperimentResponse]:
        return self.connection.all(self.client.experiments.iter(ExperimentListParams(filter=which, size=PAGE)))

    def attempts(self, address: Address) -> list[Attempt]:
        named = where("name", f"{_PREFIX}{address.key}-", FilterOp.STARTSWITH)
        if address.whole_prompt:
            # 0.1.0 named an experiment by a hash that covers the run spec, so those are found by what they send.
            ours = where("name", "tracegrad-", FilterOp.STARTSWITH)
            named = any_of(named, all_of(ours, negated(where("name", _PREFIX, FilterOp.STARTSWITH))))
        listed = self._experiments(all_of(where("agent_id", address.agent_id), named))
        found = [each for each in listed if _belongs(each, address)]
        # Anyone can start an experiment on other sessions or other code; such runs are not ours.
        place = [
            where("cohort_version_id", address.cohort_version_id),
            where("agent_version_id", address.agent_version_id),
        ]
        runs = [
            _run(run)
            for chunk in in_chunks("experiment_id", [str(each.id) for each in found])
            for run in self.connection.all(
                self.client.experiment_runs.iter(ExperimentRunListParams(filter=all_of(chunk, *place), size=PAGE))
            )
        ]
        attempts = [_attempt(each, runs) for each in found]
        return sorted(
            (each for each in attempts if each.number or each.runs), key=lambda each: (each.number, each.created)
        )

    def tried_keys(self, keys: Sequence[str]) -> set[str]:
        names = [f"{_PREFIX}{key}-1" for key in keys]
        found = (
            each for at in range(0, len(names), 100) for each in self._experiments(among("name", names[at : at + 100]))
        )
        return {each.name.removeprefix(_PREFIX).removesuffix("-1") for each in found}

    def sends(self, dispatch: Dispatch) -> str:
        return policies.sends(policies.override(dispatch), policies.tool_policy(dispatch))

    def open_attempt(
        self, address: Address, number: int, note: Note, dispatch: Dispatch, evaluators: Sequence[Evaluator]
    ) -> None:
        request = ExperimentCreateRequest(
            name=f"{_PREFIX}{address.key}-{number}",
            description=_description(note),
            agent_id=UUID(address.agent_id),
            override=policies.override(dispatch),
            tool_policy=policies.tool_policy(dispatch),
            evaluators=self.evaluator_configs(evaluators),
        )
        with suppress(Conflict):
            self.connection.call(self.client.experiments.create(request))

    def note(self, attempt_id: str) -> Note | None:
        return _note(self.connection.call(self.client.experiments.get(UUID(attempt_id))))

    def save_note(self, attempt_id: str, note: Note) -> None:
        request = ExperimentUpdateRequest(description=_description(note))
        self.connection.call(self.client.experiments.update(UUID(attempt_id), request))

    def start_run(self, attempt: Attempt, address: Address, *, score_baselines: bool, key: str) -> ExperimentRun:
        request = ExperimentRunCreateRequest(
            cohort_version_id=UUID(address.cohort_version_id),
            agent_version_id=UUID(address.agent_version_id),
            baseline_evaluation_mode=BaselineEvaluationMode.IF_MISSING
            if score_baselines
            else BaselineEvaluationMode.NONE,
        )
        started = self.client.experiments.start_run(UUID(attempt.id), request, idempotency_key=f"{attempt.id}-{key}")
        return _run(self.connection.call(started))

    def experiment_run(self, run_id: str) -> ExperimentRun:
        return _run(self.connection.call(self.client.experiment_runs.get(UUID(run_id))))

    def cancel_run(self, run_id: str) -> None:
        with suppress(Conflict, NotFound):
            self.connection.call(self.client.experiment_runs.cancel(UUID(run_id)))

    def run_replays(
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
