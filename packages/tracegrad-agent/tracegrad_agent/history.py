"""Answering a tool call from what was recorded. Nothing here can run a tool."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import islice, permutations, product
from threading import Lock

from kitaru.api_models.v1.replay import ReplayResponse, ToolLookupRequest
from kitaru.api_models.v1.replay_config import HistoryConfig, HistoryScope
from kitaru.api_models.v1.session_node import NodeStatus
from kitaru.cache_keys import compute_tool_cache_key
from kitaru.client import KitaruAPIClient

from tracegrad_agent.brief import Brief, Json
from tracegrad_agent.key_order import in_order
from tracegrad_agent.shared.arguments import Arguments, Signature
from tracegrad_agent.shared.hashing import digest
from tracegrad_agent.shared.tool_matching import ToolMatcher, overlooked

_MOST_ORDERS = 24


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Arguments
    """As the adapter records them."""
    asked: Arguments | None = None
    """As the model wrote them, where the framework has since validated them."""
    schema: Mapping[str, Json] = field(default_factory=dict)
    agent: str = ""

    @property
    def miss(self) -> str:
        """Kitaru's own words."""
        return f"No history result for tool '{self.name}'"

    @cached_property
    def signature(self) -> Signature:
        properties = self.schema.get("properties", {})
        # A strict schema lists every argument as required, and leaves out a default of null.
        defaults = {name: about.get("default") for name, about in properties.items()}
        forms = ((name, each) for name, about in properties.items() for each in [about, *about.get("anyOf", [])])
        return Signature(defaults, {name for name, each in forms if each.get("uniqueItems")})

    def spellings(self) -> Iterator[Arguments]:
        """Kitaru's history matches arguments exactly, so it is asked for each way of writing the same call."""
        defaults, arguments = self.signature.defaults, self.arguments
        shortest = {name: value for name, value in arguments.items() if (name, value) not in defaults.items()}
        yield from (arguments, self.asked or arguments, shortest, {**defaults, **arguments})
        orders: list[list[Json]] = [
            list(map(list, islice(permutations(value), _MOST_ORDERS)))
            if name in self.signature.sets and isinstance(value, list)
            else [value]
            for name, value in arguments.items()
        ]
        yield from (dict(zip(arguments, values, strict=True)) for values in islice(product(*orders), _MOST_ORDERS))


@dataclass(frozen=True)
class _Recorded:
    name: str
    arguments: Arguments
    asked: Arguments | None
    agent: str = ""
    branch: int = 0
    turn: int = 0
    result_hash: str | None = None

    @classmethod
    def of(cls, call: Mapping[str, Json]) -> "_Recorded":
        return cls(**{each.name: call[each.name] for each in fields(cls) if each.name in call})


@dataclass(frozen=True)
class _Rule:
    ignore: Sequence[str] = ()
    fold: Sequence[str] = ()
    near: Sequence[str] = ()
    stub: Json = None


@dataclass(frozen=True)
class Answer:
    result: Json
    error: str | None = None
    hints: Mapping[str, Json] = field(default_factory=dict)
    """What else it takes to show the model what it was shown: tracegrad's reader of the framework writes them."""
    same_as: Arguments | None = None
    """The call as the recording spells it, where only a default or the order of a set differs."""
    order: int | None = None
    """How many calls were answered before it. Of calls that run side by side, the nodes' times may not show that."""

    @property
    def attributes(self) -> dict[str, Json]:
        """For the call's node."""
        extras = {"same_as": self.same_as, "recorded_failure": bool(self.error) or None, "order": self.order}
        return {"mocked": True, "policy": "history"} | {
            name: value for name, value in extras.items() if value is not None
        }


class RecordedFailure(RuntimeError):
    """A tool's own error, with its words but without its type, which no recording keeps."""


class History:
    def __init__(self, replay: ReplayResponse, brief: Brief | None) -> None:
        self._replay, self._calls = replay, brief.calls if brief else None
        self._rules = {tool: _Rule(**table) for tool, table in brief.rules.items()} if brief else {}
        self._matcher = ToolMatcher(list(map(_Recorded.of, self._calls or [])), self._rules)
        self._matching = Lock()
        self._turns: Counter[str] = Counter()
        self._latest: dict[str, Answer] = {}
        self.served: list[str] = []

    async def answer(self, call: Call, client: KitaruAPIClient) -> Answer | None:
        looked_up = await self._from_kitaru(call, client) if self._calls is None else None
        with self._matching:
            found = looked_up if self._calls is None else self._from_brief(call, self._calls)
            if found is None:
                return None
            self.served.append(call.name)
            return replace(found, order=None if self._calls is None else len(self.served) - 1)

    def _turn(self, key: str) -> int:
        self._turns[key] += 1
        return self._turns[key] - 1

    def _from_brief(self, call: Call, calls: Sequence[dict[str, Json]]) -> Answer | None:
        match, rule = self._matcher.match(call, call.signature), self._rules.get(call.name, _Rule())
        if match is None or match.position is None:
            return Answer(rule.stub) if match else None
        recorded = calls[match.position]
        # What a rule overlooked stays as it is, so that tracegrad sees the call as assisted.
        ours, theirs = map(call.signature.normal, (call.arguments, recorded["arguments"]))
        unequal = [name for name in overlooked(rule) if ours.get(name) != theirs.get(name)]
        spelled = {name: value for name, value in recorded["arguments"].items() if name not in unequal}
        spelled |= {name: value for name, value in call.arguments.items() if name in unequal}
        result = in_order(recorded["result"], recorded.get("key_order", []))
        return Answer(result, recorded["error"], recorded, None if spelled == call.arguments else spelled)

    async def _from_kitaru(self, call: Call, client: KitaruAPIClient) -> Answer | None:
        policy = self._replay.tool_policy
        config = policy.tools.get(call.name, policy.default)
        if not isinstance(config, HistoryConfig):
            return None
        identity = digest([call.name, call.signature.normal(call.arguments)])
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
