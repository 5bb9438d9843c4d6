"""What a replay on the verify path is sent. Every policy here fails on a miss, and no argument can change that."""

import json

from kitaru.api_models.v1.replay_config import (
    HistoryConfig,
    HistoryScope,
    LLMConfig,
    ReplayOverride,
    StaticCase,
    StaticConfig,
    StaticMatchMode,
    ToolConfig,
    ToolPolicy,
    ToolPolicyOnMiss,
)
from pydantic import JsonValue, ValidationError

from tracegrad_pipeline.model.trial import NEEDS_EXTENSION, Dispatch, Label, StaticAnswer
from tracegrad_pipeline.shared.hashing import digest

# A replay has no name or metadata, so what we and tracegrad-agent must know rides on a tool that does not exist.
CARRIER = "__tracegrad__"


def _static(answers: list[StaticAnswer]) -> StaticConfig:
    cases = [
        StaticCase(
            match=each.arguments,
            match_mode=StaticMatchMode.EXACT if each.exact else StaticMatchMode.SUBSET,
            result=each.result,
        )
        for each in answers
    ]
    return StaticConfig(cases=cases, on_miss=ToolPolicyOnMiss.FAIL)


def carried(policy: ToolPolicy, name: str) -> str | None:
    config = policy.tools.get(CARRIER)
    cases = config.cases if isinstance(config, StaticConfig) else []
    return next((str(case.result) for case in cases if case.match == {"carries": name}), None)


def read_label(policy: ToolPolicy) -> Label | None:
    try:
        return Label.model_validate_json(carried(policy, "label") or "")
    except ValidationError:
        return None


def override(dispatch: Dispatch) -> ReplayOverride | None:
    if dispatch.needs_extension:
        # PydanticAI's adapter fails on a model that does not exist, before it calls one.
        return ReplayOverride(model=NEEDS_EXTENSION)
    given = {"system_prompt": dispatch.system_prompt, "prompt": dispatch.user_prompt, "model": dispatch.model}
    return ReplayOverride(**given) if any(given.values()) else None


def tool_entries(dispatch: Dispatch, label: Label | None) -> dict[str, ToolConfig]:
    tools: dict[str, ToolConfig] = {name: _static(answers) for name, answers in dispatch.static.items()}
    cargo: dict[str, JsonValue] = {"label": label and label.model_dump(), "brief": dispatch.brief}
    cargo["rewrites"] = dispatch.rewrites if dispatch.brief else None
    # As text, because the database would reorder the keys of an object.
    if cases := [StaticAnswer({"carries": name}, True, json.dumps(value)) for name, value in cargo.items() if value]:
        tools[CARRIER] = _static(cases)
    if dispatch.needs_extension:
        # LangGraph's adapter refuses this kind of policy before the graph starts, and no tool has the name.
        tools[NEEDS_EXTENSION] = LLMConfig(model=NEEDS_EXTENSION)
    return tools


def tool_policy(dispatch: Dispatch, label: Label | None = None) -> ToolPolicy:
    """A labelled replay is one session's, and is answered from that session alone."""
    scope = HistoryScope.BASELINE if label else HistoryScope.COHORT_VERSION
    history = HistoryConfig(scope=scope, on_miss=ToolPolicyOnMiss.FAIL)
    return ToolPolicy(default=history, tools=tool_entries(dispatch, label))


def is_ours(policy: ToolPolicy) -> bool:
    """Whether an experiment's policy is one that we could have written."""
    return policy.default == tool_policy(Dispatch()).default and set(policy.tools) <= {CARRIER, NEEDS_EXTENSION}


def sends(sent: ReplayOverride | None, policy: ToolPolicy) -> str:
    """Equal for experiments whose runs would send the same."""
    given = sent.model_dump(exclude_none=True) if sent else {}
    trimmed = {name: value.strip() if isinstance(value, str) else value for name, value in given.items()}
    return digest([trimmed, carried(policy, "brief")], 16)
