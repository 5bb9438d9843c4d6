"""What the tasks of one command have shown about what to preload."""

from collections import Counter
from collections.abc import Iterable

from tracegrad_agent.worker.forkserver.messages import Plan, Report, Target

# A new server costs about as much as one task started the ordinary way, and a small gain takes many tasks to repay it.
_PATIENCE_GROWTH = 8


class PreloadPlan:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._libraries: dict[str, set[str]] = {}
        self._variables: set[str] = set()
        self._avoided: set[str] = set()
        self._schemas: set[str] = set()
        self._trust_stores: Counter[str] = Counter()
        self._plan_is_wrong = False
        self._tasks_since_news: int | None = None
        self._waiter = 1

    @property
    def call_for_a_new_server(self) -> bool:
        return self._plan_is_wrong or (self._tasks_since_news or 0) >= self._waiter

    def learn(self, report: Report) -> None:
        known = self._size()
        variables = {variable for changed in report["libraries"].values() for variable in changed}
        # The server may hold a library that read the old value, or one that the user's module now stands in for.
        self._plan_is_wrong |= (
            report["reimported"]
            or not variables <= self._variables
            or any(name in self._libraries and name not in self._avoided for name in report["own_modules"])
        )
        self._variables |= variables
        for name, changed in report["libraries"].items():
            self._libraries.setdefault(name, set()).update(changed)
        self.avoid(report["own_modules"])
        self._schemas.update(report["schemas"])
        self._trust_stores |= Counter(report["trust_stores"])
        if self._tasks_since_news is not None or self._size() > known:
            self._tasks_since_news = (self._tasks_since_news or 0) + 1

    def avoid(self, modules: Iterable[str]) -> None:
        self._avoided.update(modules)

    def plan(self) -> Plan:
        """For the next server. What is learnt afterwards counts towards the one after it."""
        if (self._tasks_since_news or 0) >= self._waiter:
            self._waiter *= _PATIENCE_GROWTH
        self._plan_is_wrong, self._tasks_since_news = False, None
        return Plan(
            target=self._target,
            libraries={name: sorted(changed) for name, changed in self._libraries.items()},
            avoided=sorted(self._avoided),
            schemas=sorted(self._schemas),
            trust_stores=list(self._trust_stores.elements()),
        )

    def _size(self) -> int:
        return len(self._libraries) + len(self._schemas) + self._trust_stores.total()
