"""Kitaru's capability, which records a run and replays it, with what it lacks for a faithful replay."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from kitaru.api_models.v1.session_node import NodeStatus
from kitaru_pydantic_ai.capability import ROOT_EXTERNAL_ID, ToolPolicyMissError, _jsonable, _KitaruCapability
from pydantic_ai import RunContext, UserPromptNode
from pydantic_ai.capabilities import WrapModelRequestHandler, WrapToolExecuteHandler
from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from tracegrad_agent.history import Call
from tracegrad_agent.identity import Identity
from tracegrad_agent.key_order import declared_order, in_order, key_order
from tracegrad_agent.pydantic_ai import guards, messages
from tracegrad_agent.replay import Replay, identify
from tracegrad_agent.session_writer import SessionWriter


@dataclass
class Capability(_KitaruCapability):
    output_code: list[str] = field(default_factory=list)
    identity: Identity = field(default_factory=Identity)
    _writer: SessionWriter = field(init=False, repr=False, compare=False, default=None)  # type: ignore[assignment]
    _replay: Replay | None = field(init=False, repr=False, default=None)

    async def for_run(self, ctx: RunContext[Any]) -> "Capability":
        own: Any = await super().for_run(ctx)
        state = own._require_state()
        own._writer, own._replay = SessionWriter(state.client), Replay.begin(state.replay)
        identify(own.identity, own._writer)
        if own._replay:
            state.override = own._replay.override
            if said := own._replay.opening("said"):
                state.prompt_input, state.message_history = said[-1]["content"], messages.from_words(said[:-1])
            state.prompt_input = state.override.prompt or state.prompt_input
        capability: Capability = own
        return capability

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        node, replay = await super().before_node_run(ctx, node=node), self._replay
        if replay is None or not isinstance(node, UserPromptNode):
            return node
        guards.require_declared(self.output_code if replay.guarded else [])
        if recorded := replay.opening("messages"):
            turns = messages.conversation(recorded, replay.override.prompt)
            if replay.brief and not replay.brief.speakers:
                # Another version of the agent would have begun the conversation with its own prompt.
                turns = messages.with_system_texts(turns, [part.content for part in await node._sys_parts(ctx)])
            ctx.messages[:] = turns
            return replace(node, user_prompt=None, deferred_tool_results=None)
        if any(isinstance(message, ModelResponse) for message in ctx.messages):
            ctx.messages.clear()  # The session was a first turn, and the thread has grown since.
        return node

    def _keep_earlier_results_in_order(self, first: ModelRequestContext) -> None:
        results = [part for each in first.messages for part in each.parts if isinstance(part, ToolReturnPart)]
        if self._replay is None:
            self._writer.stamp["key_order"] = key_order([_jsonable(part.content) for part in results])
            return
        schemas = [each.return_schema for each in first.model_request_parameters.function_tools]
        orders = self._replay.opening("key_order") or declared_order(schemas)
        for part in results:
            part.content = in_order(part.content, orders)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        replay, request = self._replay, request_context
        if "first_tools" not in self._writer.stamp:
            self._keep_earlier_results_in_order(request)
        self._writer.offered(
            (each.name, each.parameters_json_schema) for each in request.model_request_parameters.function_tools
        )
        if guards.continues_at_the_provider(request):
            self._writer.stamp["remote_conversation"] = True
        if replay:
            if replay.guarded:
                guards.require_only_function_tools(request, spent=replay.spent)
            whole = replay.override.system_prompt
            # Kitaru's override puts its one system part in, and would leave the instructions in force.
            request = messages.with_prompt(request, [] if whole else replay.prompt("", messages.prompt_of(request)))
            replay.spent = True
        return await super().wrap_model_request(ctx, request_context=request, handler=handler)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        if self._replay and self._replay.guarded:
            return await self._from_history(self._replay, call, tool_def, args)

        async def run(arguments: dict[str, Any]) -> Any:
            if self._replay:
                self._replay.history.served.append(call.tool_name)
            result = await handler(arguments)
            if order := key_order(_jsonable(result)):
                self._writer.note(call.tool_call_id, {"key_order": order})
            return result

        return await super().wrap_tool_execute(ctx, call=call, tool_def=tool_def, args=args, handler=run)

    async def _from_history(
        self, replay: Replay, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> Any:
        state, started = self._require_state(), datetime.now(UTC)
        asked = Call(call.tool_name, _jsonable(args), call.args_as_dict(), tool_def.parameters_json_schema)
        answer = await replay.history.answer(asked, state.client)
        error = answer.error if answer else asked.miss
        await self._record_tool(
            parent_external_id=state.latest_llm_external_id or ROOT_EXTERNAL_ID,
            tool_name=call.tool_name,
            arguments=asked.arguments,
            result=answer.result if answer else None,
            started_at=started,
            status=NodeStatus.FAILED if error else NodeStatus.COMPLETED,
            error=error,
            attributes=answer.attributes if answer else {},
            external_id=call.tool_call_id,
        )
        if answer is None:
            raise ToolPolicyMissError(error)
        if "key_order" not in answer.hints:
            answer = replace(answer, result=in_order(answer.result, declared_order(tool_def.return_schema)))
        return messages.result_of(answer, call.tool_name, call.tool_call_id)
