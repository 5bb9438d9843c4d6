"""Answering a tool call from what was recorded. Nothing here can run a tool."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, permutations, product

from kitaru.api_models.v1.replay import ReplayResponse, ToolLookupRequest
from kitaru.api_models.v1.replay_config import HistoryConfig, HistoryScope
from kitaru.api_models.v1.session_node import NodeStatus
from kitaru.cache_keys import compute_tool_cache_key
from kitaru.client import KitaruAPIClient

from tracegrad_agent.brief import Arguments, Brief, Json, digest
from tracegrad_agent.key_order import in_order

_MOST_ORDERS = 24


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Arguments
    """As the adapter records them."""
    written: Arguments | None = None
    """As the model wrote them, where the framework has since validated them."""
    schema: Mapping[str, Json] = field(default_factory=dict)

    @property
    def miss(self) -> str:
        """Kitaru's own words."""
        return f"No history result for tool '{self.name}'"

    def _is_a_set(self, name: str, value: Json) -> bool:
        about = self.schema.get("properties", {}).get(name, {})
        return isinstance(value, list) and any(each.get("uniqueItems") for each in [about, *about.get("anyOf", [])])

    def _defaults(self) -> Arguments:
        # A strict schema lists every argument as required, and leaves out a default of null.
        return {name: about.get("default") for name, about in self.schema.get("properties", {}).items()}

    def normal(self, arguments: Arguments, rule: Mapping[str, Json] | None = None) -> Arguments:
        ignored, loose = (rule["ignore"], rule["fold"]) if rule else ((), ())
        kept = {
            name: _folded(value) if name in loose else value
            for name, value in (self._defaults() | arguments).items()
            if name not in ignored
        }
        return {
            name: sorted(set(map(digest, value))) if self._is_a_set(name, value) else value
            for name, value in kept.items()
        }

    def spellings(self) -> Iterator[Arguments]:
        """Kitaru's history matches arguments exactly, so it is asked for each way of writing the same call."""
        defaults, arguments = self._defaults(), self.arguments
        shortest = {name: value for name, value in arguments.items() if (name, value) not in defaults.items()}
        yield from (arguments, self.written or arguments, shortest, defaults | arguments)
        orders = [
            list(map(list, islice(permutations(value), _MOST_ORDERS))) if self._is_a_set(name, value) else [value]
            for name, value in arguments.items()
        ]
        yield from (dict(zip(arguments, values, strict=True)) for values in islice(product(*orders), _MOST_ORDERS))


@dataclass(frozen=True)
class Answer:
    result: Json
    error: str | None = None
    hints: Mapping[str, Json] = field(default_factory=dict)
    """What else it takes to show the model what it was shown: tracegrad's reader of the framework writes them."""
    same_as: Arguments | None = None
    """The call as the recording spells it, where only a default or the order of a set differs."""

    @property
    def attributes(self) -> dict[str, Json]:
        """For the call's node."""
        extras = {"same_as": self.same_as, "recorded_failure": bool(self.error) or None}
        return {"mocked": True, "policy": "history"} | {
            name: value for name, value in extras.items() if value is not None
        }


class RecordedFailure(RuntimeError):
    """A tool's own error, with its words but without its type, which no recording keeps."""


def _folded(value: Json) -> Json:
    if isinstance(value, list):
        return list(map(_folded, value))
    return " ".join(value.casefold().split()) if isinstance(value, str) else value


class History:
    def __init__(self, replay: ReplayResponse, brief: Brief | None) -> None:
        self._replay, self._brief = replay, brief
        self._turns: Counter[str] = Counter()
        self._latest: dict[str, Answer] = {}
        self.served: list[str] = []

    async def answer(self, call: Call, client: KitaruAPIClient) -> Answer | None:
        brief = self._brief
        found = (
            await self._from_kitaru(call, client)
            if brief is None or brief.calls is None
            else self._from_brief(call, brief)
        )
        self.served += [call.name] if found else []
        return found

    def _turn(self, key: str) -> int:
        self._turns[key] += 1
        return self._turns[key] - 1

    def _from_brief(self, call: Call, brief: Brief) -> Answer | None:
        named, rule = [each for each in brief.calls or [] if each["name"] == call.name], brief.rules.get(call.name)

        def alike(by: Mapping[str, Json] | None) -> list[dict[str, Json]]:
            ours = [call.normal(form, by) for form in (call.arguments, call.written) if form is not None]
            return [
                each
                for each in named
                if any(
                    form is not None and call.normal(form, by) in ours for form in (each["arguments"], each["asked"])
                )
            ]

        same = [each for each in named if each["arguments"] == call.arguments] or alike(None)
        own = same or (alike(rule) if rule else [])
        if not own:
            return Answer(rule["stub"]) if rule and rule["stub"] is not None else None
        recorded = own[min(self._turn(digest([call.name, own[0]["arguments"]])), len(own) - 1)]
        # What a rule overlooked stays as it is, so that tracegrad marks the session as helped by one.
        overlooked = [] if same or not rule else [*rule["ignore"], *rule["fold"]]
        spelled = {name: value for name, value in recorded["arguments"].items() if name not in overlooked}
        spelled |= {name: value for name, value in call.arguments.items() if name in overlooked}
        result = in_order(recorded["result"], recorded.get("key_order", []))
        return Answer(result, recorded["error"], recorded, None if spelled == call.arguments else spelled)

    async def _from_kitaru(self, call: Call, client: KitaruAPIClient) -> Answer | None:
        policy = self._replay.tool_policy
        config = policy.tools.get(call.name, policy.default)
        if not isinstance(config, HistoryConfig):
            return None
        identity = digest([call.name, call.normal(call.arguments)])
        turn = self._turn(identity) if config.scope is HistoryScope.BASELINE else None
        for key, arguments in {compute_tool_cache_key(call.name, each): each for each in call.spellings()}.items():
            request = key and ToolLookupRequest(tool_name=call.name, cache_key=key, occurrence=turn)
            if request and (match := (await client.replays.tool_lookup(self._replay.id, request)).match):
                error = None if match.status is NodeStatus.COMPLETED else match.error or "failed"
                self._latest[identity] = Answer(
                    match.result, error, same_as=None if arguments == call.arguments else arguments
                )
                break
        # A call that is made more often than it was gets its last answer again.
        return self._latest.get(identity)
