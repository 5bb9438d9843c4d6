"""Registering things in Kitaru: the marker evaluator, and all that the sandbox needs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from uuid import UUID

from kitaru.api_models.v1.account import UserUpdateRequest
from kitaru.api_models.v1.agent import AgentCreateRequest
from kitaru.api_models.v1.agent_version import AgentVersionCreateRequest, RunSpec
from kitaru.api_models.v1.cohort import CohortCreateRequest
from kitaru.api_models.v1.cohort_version import CohortVersionCreateRequest
from kitaru.api_models.v1.evaluator import (
    EvaluatorCreateRequest,
    EvaluatorListParams,
    EvaluatorVersionCreateRequest,
)
from kitaru.api_models.v1.plugin import EvaluatorConfig, ScriptPluginSource

from tracegrad_pipeline.errors import Conflict
from tracegrad_pipeline.kitaru.catalog import Catalog
from tracegrad_pipeline.kitaru.filters import where

# Kitaru demands an evaluator on each replay. This one grades nothing. A shadow replay has no name, so its
# params say which batch it belongs to, which is how a killed batch finds it again.
_MARKER = "tracegrad-replay-marker"
_MARKER_SCRIPT = b"""from kitaru.task.evaluator import EvaluationResult


def evaluate(session, batch):
    return EvaluationResult(name="replay-batch", value=batch)
"""


def marker(batch: str) -> EvaluatorConfig:
    return EvaluatorConfig(evaluator=_MARKER, version=1, params={"batch": batch})


class Registry(Catalog):
    def settle(self) -> None:
        self.connection.settle()

    def prepare(self) -> None:
        self.register_evaluator(_MARKER, _MARKER_SCRIPT, only_if_new=True)

    def register_evaluator(self, name: str, script: bytes, *, only_if_new: bool = False) -> None:
        """The script's entry point is `evaluate`."""
        call, evaluators = self.connection.call, self.client.evaluators
        with suppress(Conflict):
            call(evaluators.create(EvaluatorCreateRequest(name=name)))
        evaluator = self.connection.all(evaluators.iter(EvaluatorListParams(filter=where("name", name))))[0]
        if not (only_if_new and evaluator.latest_version):
            source = ScriptPluginSource(blob_id=call(self.client.blobs.upload(script)).id, entrypoint="evaluate")
            call(evaluators.create_version(evaluator.id, EvaluatorVersionCreateRequest(source=source)))

    def register_agent(self, name: str, command: str, env: Mapping[str, str], working_dir: str | None = None) -> str:
        """Returns the id of the new version."""
        with suppress(Conflict):
            self.connection.call(self.client.agents.create(AgentCreateRequest(name=name)))
        request = AgentVersionCreateRequest(run_spec=RunSpec(command=command, env=dict(env), working_dir=working_dir))
        return str(self.connection.call(self.client.agents.create_version(self.agent(name).id, request)).id)

    def register_cohort(
        self, name: str, agent: str, session_ids: Sequence[str], display_version: str | None = None
    ) -> None:
        cohorts = self.client.cohorts
        cohort = self.connection.call(cohorts.create(CohortCreateRequest(name=name, agent_id=self.agent(agent).id)))
        members = CohortVersionCreateRequest(
            add_session_ids=list(map(UUID, session_ids)), display_version=display_version
        )
        self.connection.call(cohorts.create_version(cohort.id, members))

    def skip_onboarding_survey(self) -> None:
        account = self.connection.call(self.client.accounts.get_current())
        request = UserUpdateRequest(metadata={"finished_onboarding_survey": True})
        self.connection.call(self.client.users.update(account.id, request))
