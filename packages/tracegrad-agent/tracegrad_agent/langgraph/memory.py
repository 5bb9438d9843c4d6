"""A replay neither reads nor writes a checkpointer's threads, and what it puts in a store stays in its process."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore, GetOp, Op, PutOp, Result
from langgraph.store.memory import InMemoryStore

from tracegrad_agent.replay import Replay, is_guarded


class _Overlay(BaseStore):
    def __init__(self, real: BaseStore) -> None:
        self._real, self._own, self._written = real, InMemoryStore(), set[tuple[tuple[str, ...], str]]()

    def _store_for(self, op: Op) -> BaseStore:
        if isinstance(op, PutOp):
            self._written.add((op.namespace, op.key))
        return self._own if isinstance(op, PutOp | GetOp) and (op.namespace, op.key) in self._written else self._real

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return [self._store_for(op).batch([op])[0] for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return [(await self._store_for(op).abatch([op]))[0] for op in ops]


@cache
def keep_memory_apart() -> None:
    saver, overlays = InMemorySaver(), dict[int, _Overlay]()

    def apart(stream: Callable[..., Any]) -> Callable[..., Any]:
        def run(graph: Pregel[Any, Any, Any, Any], *args: Any, **kwargs: Any) -> Any:
            if Replay.current or is_guarded():
                changes: dict[str, object] = {"cache": None}
                if isinstance(graph.checkpointer, BaseCheckpointSaver):
                    changes["checkpointer"] = saver
                if graph.store is not None and not isinstance(graph.store, _Overlay):
                    changes["store"] = overlays.setdefault(id(graph.store), _Overlay(graph.store))
                # The process ends with the replay, so the graph itself is changed, and `get_state` agrees with it.
                vars(graph).update(changes)
            return stream(graph, *args, **kwargs)

        return run

    for name in ("stream", "astream"):
        setattr(Pregel, name, apart(getattr(Pregel, name)))
