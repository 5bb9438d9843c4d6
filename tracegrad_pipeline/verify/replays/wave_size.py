"""How many per-session replays to order at a time."""

from collections.abc import Sequence
from statistics import fmean

from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.session import Trace

_FIRST_BACKLOG = 10
_MOST_IN_A_WAVE = 100
_FIRST_WAVE_TO_FAIL_FAST = 12


class Pace:
    """Keeps the workers fed, with so few replays queued that none waits into Kitaru's start limit."""

    def __init__(self, baselines: Sequence[Trace], options: Options) -> None:
        self._fail_fast, self._backlog = options.fail_fast, _FIRST_BACKLOG
        seconds = fmean([each.seconds or 0 for each in baselines] or [0])
        self._per_slot = max(1, int(options.start_limit_seconds / 4 / max(seconds, 1e-3)))

    def room(self, *, queued: int, in_flight: int, settled: int, cautious: bool) -> int:
        """While `cautious`, no replay has yet shown that the agent can be compared."""
        if not queued and settled and not cautious:
            self._backlog = min(_MOST_IN_A_WAVE, self._backlog * 2)
        backlog = min(self._backlog, self._per_slot * max(1, in_flight - queued))
        room = backlog - queued if queued <= backlog / 2 else 0
        if self._fail_fast:
            # What is in flight when a rule trips is wasted, so it grows only with what has gone well.
            room = min(room, max(_FIRST_WAVE_TO_FAIL_FAST, settled // 2) - in_flight)
        return max(0, room)
