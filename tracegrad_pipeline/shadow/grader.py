"""A step's checks, ready to run."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model import steps
from tracegrad_pipeline.model.catalog import Evaluator
from tracegrad_pipeline.model.session import Evaluation, Recording
from tracegrad_pipeline.ports import Backend
from tracegrad_pipeline.shadow import checks
from tracegrad_pipeline.shadow.external_checks import call_webhook, require_command, run_shell
from tracegrad_pipeline.store.settings import Settings
from tracegrad_pipeline.text import listing


def _schema(check: steps.SchemaCheck, root: Path) -> dict[str, JsonValue]:
    if not isinstance(check.json_schema, str):
        return check.json_schema
    try:
        schema = json.loads(read_text(root / check.json_schema))
    except ValueError as error:
        raise InvalidInput(f"The schema {check.json_schema} is not valid JSON: {error}.") from error
    if not isinstance(schema, dict):
        raise InvalidInput(f"The schema {check.json_schema} must be a JSON object.")
    return schema


class Grader:
    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        name: str,
        root: Path,
        pinned: Sequence[Evaluator] | None = None,
    ) -> None:
        """`pinned` are the evaluator versions of a batch that is being resumed."""
        self._name, self._root = name, root
        self.step = settings.step(name)
        self._on_output: list[checks.OutputCheck] = []
        self._by_evaluator: list[tuple[steps.EvaluatorCheck, Evaluator]] = []
        for check in self.step.checks:
            if isinstance(check, steps.ExpressionCheck):
                self._on_output.append(checks.expression_check(check.expression))
            elif isinstance(check, steps.SchemaCheck):
                self._on_output.append(checks.schema_check(_schema(check, root)))
            elif isinstance(check, steps.EvaluatorCheck) and pinned is None:
                table = settings.evaluator(check.evaluator)
                self._by_evaluator.append((check, backend.evaluator(check.evaluator, table.params, table.connection)))
            elif isinstance(check, steps.EvaluatorCheck):
                self._by_evaluator += [
                    (check, each) for each in pinned or () if check.evaluator in (each.name, each.label)
                ]

    @property
    def evaluators(self) -> list[Evaluator]:
        return list({evaluator.version_id: evaluator for _, evaluator in self._by_evaluator}.values())

    def require_commands(self) -> None:
        for check in self.step.checks:
            if isinstance(check, steps.ShellCheck):
                require_command(check, self._root)

    def _verdicts(self, evaluations: Sequence[Evaluation]) -> list[tuple[Evaluator, bool | None]]:
        return [
            (evaluator, checks.evaluator_verdict(check, evaluator, evaluations))
            for check, evaluator in self._by_evaluator
        ]

    def recorded_fails(self, output: JsonValue, context: Mapping[str, JsonValue], stored: Sequence[Evaluation]) -> bool:
        """Only checks without side effects. A session that was never evaluated has not failed."""
        failed = any(passed is False for _, passed in self._verdicts(stored))
        return failed or any(check(output, context) for check in self._on_output)

    def candidate_failure(
        self, result: Recording, context: Mapping[str, JsonValue], evaluations: Sequence[Evaluation]
    ) -> str | None:
        """The first check that fails ends the checking."""
        for evaluator, passed in self._verdicts(evaluations):
            if passed is None:
                names = listing(each.name for each in evaluations if evaluator.gave(each))
                return f"evaluator {evaluator.label} gave no verdict; its evaluations: {names}"
            if not passed:
                return f"evaluator {evaluator.label} did not pass it"
        for on_output in self._on_output:
            if failure := on_output(result.output, context):
                return failure
        body = {"step": self._name, "session_id": result.trace.session_id, "output": result.output}
        for check in self.step.checks:
            if isinstance(check, steps.ShellCheck) and (failure := run_shell(check, result.output, self._root)):
                return failure
            if isinstance(check, steps.WebhookCheck) and (failure := call_webhook(check, body)):
                return failure
        return None
