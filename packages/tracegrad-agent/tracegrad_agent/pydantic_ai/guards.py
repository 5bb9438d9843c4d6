"""What could act on the world in a PydanticAI run without being one of the agent's own tool calls."""

import inspect
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from pydantic_ai import NativeOutput, PromptedOutput, TextOutput, ToolOutput
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tool_manager import ToolManager, ValidatedToolCall

from tracegrad_agent.replay import is_guarded, stray
from tracegrad_agent.safety import Stopped, hosted, is_safe


def _functions(spec: object) -> Iterator[object]:
    if isinstance(spec, TextOutput):
        yield spec.output_function
    elif isinstance(spec, ToolOutput):
        yield from _functions(spec.output)
    elif isinstance(spec, NativeOutput | PromptedOutput):
        yield from _functions(spec.outputs)
    elif isinstance(spec, Sequence) and not isinstance(spec, str):
        for each in spec:
            yield from _functions(each)
    elif inspect.isroutine(spec) or isinstance(spec, partial):
        yield spec


def output_code(agent: AbstractAgent[Any, Any], output_type: object) -> list[str]:
    """The names of the output functions and validators that nobody has declared safe."""
    inner: Any = agent
    while isinstance(inner, WrapperAgent):
        inner = inner.wrapped
    functions = [*_functions(output_type or agent.output_type), *(each.function for each in inner._output_validators)]
    return [getattr(each, "__name__", repr(each)) for each in functions if not is_safe(each)]


def require_declared(names: Sequence[str]) -> None:
    if names:
        raise Stopped(
            f"the output function or validator {', '.join(names)} would run for real. If it changes nothing outside "
            "the agent, put @safe_in_replay (from tracegrad_agent) directly above its def",
            spent=False,
        )


def continues_at_the_provider(request: ModelRequestContext) -> bool:
    settings: dict[str, object] = dict(request.model_settings or {})
    return bool(settings.get("openai_conversation_id")) or settings.get("openai_previous_response_id") not in (
        None,
        "auto",
    )


def require_only_function_tools(request: ModelRequestContext, *, spent: bool) -> None:
    settings: dict[str, Any] = dict(request.model_settings or {})
    # Searching the agent's own tools touches nothing.
    names = [each.unique_id for each in request.model_request_parameters.native_tools if each.kind != "tool_search"]
    names += [each["type"] for key in ("openai_native_tools", "openai_builtin_tools") for each in settings.get(key, ())]
    if names:
        raise hosted(names, spent=spent)
    if continues_at_the_provider(request):
        raise Stopped(
            "it would add to a conversation that the model's provider keeps. Pass message_history", spent=spent
        )


def guard_other_agents() -> None:
    """The replayed agent's calls are answered before they get this far, so whatever does is another agent's."""
    execute = ToolManager._raw_execute

    async def refuse(self: ToolManager[Any], validated: ValidatedToolCall[Any], **options: Any) -> Any:
        if is_guarded() and not (validated.tool and validated.tool.tool_def.kind == "output"):
            raise stray(validated.call.tool_name)
        return await execute(self, validated, **options)

    ToolManager._raw_execute = refuse  # type: ignore[method-assign]
