"""From a request to a stored batch: the allowlist, the samples and the checks. Writes nothing to Kitaru."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import JsonValue

from tracegrad_pipeline.errors import InvalidInput, Refusal
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.catalog import AgentVersion, Evaluator
from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.messages import NeedsBaseline, refuse_if_any
from tracegrad_pipeline.model.session import Recording
from tracegrad_pipeline.model.steps import Step
from tracegrad_pipeline.ports import Observer
from tracegrad_pipeline.records import validated
from tracegrad_pipeline.rules.cohort import agent_problems
from tracegrad_pipeline.shadow.answers import answer
from tracegrad_pipeline.shadow.batch import Batch, Effort, Sample, SampleResult
from tracegrad_pipeline.shadow.grader import Grader
from tracegrad_pipeline.shadow.labels import Label, ProductionSession
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.prompts import Prompter, Sampled
from tracegrad_pipeline.shadow.request import Selector, ShadowRequest, require_enabled, require_safe
from tracegrad_pipeline.shadow.sample_replay import SampleReplay
from tracegrad_pipeline.shadow.samples import StepHistory
from tracegrad_pipeline.shadow.stop import NoWorker
from tracegrad_pipeline.shadow.storage import find_batch, save_batch, sound_batches
from tracegrad_pipeline.shadow.templates import Unreplayable, dotted, variables
from tracegrad_pipeline.sources.agent_command import adapter_use
from tracegrad_pipeline.sources.documents import is_structured
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import Settings, load_settings
from tracegrad_pipeline.text import listing, prompt_hash

_SHOWN_REASONS = 5


@dataclass(frozen=True)
class Draft:
    """A batch that has no id yet, with what it was made from."""

    batch: Batch
    executions: list[ProductionSession]
    """One for each sample, in their order."""
    grader: Grader

    @property
    def variables(self) -> dict[str, list[JsonValue]]:
        """Each name that a template can use, with the value of each sample that has one."""
        found = defaultdict(list)
        for execution in self.executions:
            for name, value in dotted(variables(execution)).items():
                found[name].append(value)
        return dict(sorted(found.items()))


def require_ready(backend: ShadowBackend, agent: AgentVersion, evaluators: Sequence[Evaluator]) -> None:
    refuse_if_any(agent_problems(agent))
    if problems := backend.worker_problems(agent, evaluators):
        raise NoWorker("\n".join(problems))


def require_still_safe(store: Store, batch: Batch) -> None:
    """Reads the settings each time, so that taking an agent off the list stops a batch that is under way."""
    require_safe([batch.source_bucket.agent, batch.agent.agent_name], load_settings(store.root).replay.safe_agents)


def read_request(store: Store, given: Mapping[str, object]) -> ShadowRequest:
    """`given` holds flags, a form or run config, where None means not given."""
    require_enabled(load_settings(store.root).replay.safe_agents)
    values = {name: value for name, value in given.items() if value is not None}
    return validated(
        ShadowRequest,
        {"mode": "rerender" if "prompt_template" in values else "rendered"} | values,
        "request:",
    )


def named_if_structured(file: str) -> dict[str, str]:
    """A text template is the same request whatever its file is called."""
    return {"template_file": Path(file).name} if is_structured(file) else {}


def _permitted(store: Store, settings: Settings, request: ShadowRequest) -> ShadowRequest:
    """The request with the step's own template filled in, if the allowlist lets it through."""
    step = settings.step(request.step)
    recorded = step.agent or request.step
    require_safe([recorded, request.agent or recorded], settings.replay.safe_agents)
    if request.mode == "rerender" and request.prompt_template is None and step.template:
        return request.model_copy(
            update={"prompt_template": read_text(store.root / step.template)} | named_if_structured(step.template)
        )
    return request


def _sample(batch: Batch, prompter: Prompter, step: Step, sampled: Sampled, label: Label) -> Sample:
    execution, recording = sampled
    prompt, obstacle = None, None
    try:
        prompt = prompter.prompt_for(execution, recording)
        obstacle = SampleReplay(batch, prompt, recording).obstacle
    except Unreplayable as reason:
        obstacle = str(reason)
    return Sample(
        session_id=execution.session.id,
        number=execution.number,
        label=label,
        question=recording.trace.question,
        recorded=answer("(not recorded)" if execution.opaque_output else recording.output, step),
        recorded_effort=Effort.of(recording.trace),
        prompt=None if obstacle else prompt,
        outcome=SampleResult(grade="unreplayable", reason=obstacle) if obstacle else None,
    )


def _is_extended(store: Store, agent: AgentVersion, recordings: Iterable[Recording]) -> bool | None:
    if use := adapter_use(agent.command, store.root / (agent.working_dir or ".")):
        return use.extended
    return any(each.trace.stamp and each.trace.agent_version_id == agent.id for each in recordings) or None


def _draft(backend: ShadowBackend, store: Store, settings: Settings, request: ShadowRequest) -> Draft:
    selector = None if request.bucket is None else validated(Selector, request.bucket, "bucket:")
    server = backend.server()
    history = StepHistory(backend, store, settings, request.step)
    named = request.agent and backend.agent_version_id(request.agent.removeprefix("kitaru:"))
    bucket, chosen = history.sample(selector, request.k)
    recorded_version = f"{history.agent}@{bucket.agent_version}" if bucket.agent_version else history.agent
    agent = backend.agent_version(named or backend.agent_version_id(recorded_version))
    recordings = {each.trace.session_id: each for each in backend.recordings([each.session.id for each, _ in chosen])}
    if len(recordings) < len(chosen):
        raise Refusal("A sampled session was deleted as the batch was planned. Try again.")
    batch = Batch(
        id="",
        token=secrets.token_hex(6),
        created=datetime.now(UTC),
        newest_sample_at=max(each.trace.created for each in recordings.values()),
        request=request,
        source_bucket=bucket,
        agent=agent,
        extended=_is_extended(store, agent, recordings.values()),
        evaluators=history.grader.evaluators,
        template_hash=request.prompt_template and prompt_hash(request.prompt_template),
        dashboard_url=server.dashboard_url,
        samples=[],
    )
    step, sampled = history.grader.step, [(execution, recordings[execution.session.id]) for execution, _ in chosen]
    prompter = Prompter(request, step, history.template, sampled)
    samples = [_sample(batch, prompter, step, each, label) for each, (_, label) in zip(sampled, chosen, strict=True)]
    return Draft(batch.model_copy(update={"samples": samples}), [execution for execution, _ in chosen], history.grader)


def draft_batch(backend: ShadowBackend, store: Store, request: ShadowRequest) -> Draft:
    settings = load_settings(store.root)
    return _draft(backend, store, settings, _permitted(store, settings, request))


def _require_startable(backend: ShadowBackend, draft: Draft) -> None:
    batch = draft.batch
    if len(batch.unreplayable) == len(batch.samples):
        reasons = list(dict.fromkeys(batch.unreplayable.values()))[:_SHOWN_REASONS]
        lines = ["No sample can be replayed, so no batch was made:", *(f"- {reason}" for reason in reasons)]
        if batch.request.mode == "rerender" and batch.request.baseline_template is None:
            lines.append(f"A template can use: {listing(draft.variables)}.")
        if any("is undefined" in reason for reason in reasons):
            raise NeedsBaseline(finding("template_lacks_values", text="\n".join(lines)))
        raise InvalidInput("\n".join(lines))
    draft.grader.require_commands()
    require_ready(backend, batch.agent, batch.evaluators)


def _stored(store: Store, draft: Draft, batch_id: str) -> Batch:
    batch = draft.batch.model_copy(update={"id": batch_id})
    save_batch(store, batch)
    return batch


def open_batch(
    backend: ShadowBackend,
    store: Store,
    request: ShadowRequest,
    observer: Observer,
    approve: Callable[[Batch], None] = lambda batch: None,
) -> Batch:
    """A new batch, or the unfinished one that this same request began. `approve` sees it first, and may raise."""
    settings = load_settings(store.root)
    request = _permitted(store, settings, request)
    with store.locked("batches"):
        for batch in sound_batches(store):
            if not batch.finished and batch.request == request:
                approve(batch)
                observer.notice(f"Resuming {batch.id}, which this same request began on {batch.created:%Y-%m-%d}.")
                return batch
        draft = _draft(backend, store, settings, request)
        _require_startable(backend, draft)
        approve(draft.batch)
        return _stored(store, draft, store.allocate("batch"))


def batch_of_partition(backend: ShadowBackend, store: Store, batch_id: str, given: Mapping[str, object]) -> Batch:
    """The stored batch, or a new one from run config."""
    settings = load_settings(store.root)
    require_enabled(settings.replay.safe_agents)
    configured = any(value is not None for value in given.values())
    request = _permitted(store, settings, read_request(store, given)) if configured else None
    with store.locked("batches"):
        batch = find_batch(store, batch_id)
        if batch is None and request:
            draft = _draft(backend, store, settings, request)
            _require_startable(backend, draft)
            return _stored(store, draft, batch_id)
    if batch is None:
        raise InvalidInput("A new batch needs a step: set `step` in the config of the batch asset.")
    if request and request != batch.request:
        raise Refusal(f"{batch_id} was made from another request, and a batch never changes. Use a new partition.")
    require_still_safe(store, batch)
    return batch
