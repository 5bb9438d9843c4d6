"""Giving each chat model of a replayed graph the prompt that it should get, and the model that is tried."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import ensure_config

from tracegrad_agent.brief import Json
from tracegrad_agent.langgraph.invocation import MAIN_STEP, Invocation, function_of
from tracegrad_agent.safety import hosted

Options = dict[str, Any]

_GROUPS_OF_FUNCTIONS = {"function_declarations", "toolSpec"}
_SHARED_SETTINGS = ("temperature", "max_tokens", "top_p")
# By id, and kept alive. A model that cannot stream hands its messages on to `generate`.
_prepared: dict[int, BaseMessage] = {}


def _holds(value: Json, text: str) -> bool:
    if isinstance(value, BaseMessage):
        return _holds(value.content, text)
    if isinstance(value, dict | list | tuple):
        return any(_holds(each, text) for each in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and text in value


def _prompt_positions(messages: Sequence[BaseMessage], speaker: str, state: Json) -> list[int]:
    """The rule by which tracegrad reads a recording: a step with no system message may write its prompt as a user's."""
    if system := [at for at, message in enumerate(messages) if isinstance(message, SystemMessage)]:
        return system
    first = messages[0]
    written = isinstance(first, HumanMessage) and isinstance(first.content, str) and speaker != MAIN_STEP
    return [0] if written and not _holds(state, str(first.content)) else []


def _blocks(message: BaseMessage) -> list[Any]:
    return message.content if isinstance(message.content, list) else [message.content]


def _with_prompt(messages: Sequence[BaseMessage], speaker: str | None, invocation: Invocation) -> list[BaseMessage]:
    replay, changed = invocation.replay, list(messages)
    positions = _prompt_positions(messages, speaker or "", invocation.recorder.effective_input)
    live = [
        block if isinstance(block, str) else block.get("text", "")
        for at in positions
        for block in _blocks(messages[at])
    ]
    if speaker is None:
        parts = replay.prompts.edited(live) if replay.prompts else live
    elif invocation.overrides and speaker == MAIN_STEP and replay.override.system_prompt:
        parts = [replay.override.system_prompt, *live[1:]]
    else:
        parts = replay.prompt(speaker, live, invocation.listener.said)
    if len(parts) != len(live):
        kind = type(messages[positions[0]]) if positions else SystemMessage
        return [
            *(kind(content=part) for part in parts),
            *(each for at, each in enumerate(messages) if at not in positions),
        ]
    left = iter(parts)
    for at in positions:
        blocks = [
            next(left) if isinstance(block, str) else block | {"text": next(left)} for block in _blocks(messages[at])
        ]
        changed[at] = messages[at].model_copy(
            update={"content": blocks if isinstance(messages[at].content, list) else blocks[0]}
        )
    return changed


def _require_only_function_tools(model: BaseChatModel, options: Options, *, spent: bool) -> None:
    tools = [*(options.get("tools") or ()), *(getattr(model, "model_kwargs", None) or {}).get("tools", ())]
    names = [
        str(tool.get("name") or tool.get("type") or next(iter(tool)))
        for tool in tools
        if isinstance(tool, dict) and not _GROUPS_OF_FUNCTIONS & tool.keys()
        if function_of(tool) is None or tool.get("type") not in (None, "function", "custom")
    ]
    names += [
        f"the MCP server {each.get('name')}"
        for each in options.get("mcp_servers") or getattr(model, "mcp_servers", None) or ()
    ]
    if names:
        raise hosted(names, spent=spent)


def _tried_model(model: BaseChatModel, options: Options, name: str) -> tuple[BaseChatModel, Options]:
    """At the same provider it keeps its address, its key and its settings."""
    provider, _, bare = name.rpartition(":") if name.count(":") == 1 else ("", "", name)
    field = next((each for each in ("model_name", "model", "model_id") if each in type(model).model_fields), None)
    if field and provider in ("", model._get_ls_params().get("ls_provider")):
        return model.model_copy(update={field: bare}), options
    from langchain.chat_models import init_chat_model  # Slow to import.

    other = init_chat_model(
        name, **{each: value for each in _SHARED_SETTINGS if (value := getattr(model, each, None)) is not None}
    )
    functions = [
        {"name": found[0], "description": tool.get("function", tool).get("description", ""), "parameters": found[1]}
        for tool in options.get("tools") or ()
        if (found := function_of(tool))
    ]
    bound: Any = (
        other.bind_tools(functions, tool_choice="any" if options.get("tool_choice") else None) if functions else None
    )
    kept = {key: value for key, value in options.items() if key not in ("tools", "tool_choice", "parallel_tool_calls")}
    return other, kept | (bound.kwargs if bound else {})


def _prepare(
    model: BaseChatModel, messages: Sequence[BaseMessage], callbacks: object, options: Options
) -> tuple[BaseChatModel, list[BaseMessage], Options]:
    invocation = Invocation.current
    if invocation is None or not messages or id(messages[0]) in _prepared:
        return model, list(messages), options
    replay = invocation.replay
    if replay.guarded:
        _require_only_function_tools(model, options, spent=replay.spent)
    speaker = invocation.speaker(callbacks.parent_run_id if isinstance(callbacks, BaseCallbackManager) else None)
    first, *rest = _with_prompt(messages, speaker, invocation)
    first = first.model_copy()
    _prepared[id(first)], replay.spent = first, True
    if isinstance(tried := replay.override.model, str):
        own = model._get_ls_params().get("ls_model_name")
        invocation.replaced = invocation.replaced or (replay.brief and replay.brief.replaces) or [own]
        if own in invocation.replaced:
            model, options = _tried_model(model, options, tried)
    return model, [first, *rest], options


def _generating(original: Callable[..., Any]) -> Callable[..., Any]:
    def generate(
        model: BaseChatModel, messages: list[list[BaseMessage]], stop: Any = None, callbacks: Any = None, **options: Any
    ) -> Any:
        prepared = [_prepare(model, each, callbacks, options) for each in messages]
        chosen, _, options = prepared[0] if prepared else (model, [], options)
        return original(chosen, [each for _, each, _ in prepared], stop, callbacks, **options)

    return generate


def _streaming(original: Callable[..., Any]) -> Callable[..., Any]:
    def stream(model: BaseChatModel, input: Any, config: Any = None, **options: Any) -> Any:
        given = model._convert_input(input).to_messages()
        chosen, messages, options = _prepare(model, given, ensure_config(config).get("callbacks"), options)
        return original(chosen, messages, config, **options)

    return stream


@cache
def intercept_models() -> None:
    for name in ("generate", "agenerate"):
        setattr(BaseChatModel, name, _generating(getattr(BaseChatModel, name)))
    for name in ("stream", "astream", "_chat_model_stream_v3", "_achat_model_stream_v3"):
        if hasattr(BaseChatModel, name):
            setattr(BaseChatModel, name, _streaming(getattr(BaseChatModel, name)))
