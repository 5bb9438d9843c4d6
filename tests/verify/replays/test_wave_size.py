import pytest

from testkit.records import trace
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.verify.replays.wave_size import Pace

FAIL_FAST = {"fail_fast": True}
# A session's seconds, the options, and for each look in turn: (queued, in flight, settled, cautious) and the room.
CASES = {
    "the first wave": (1, {}, {(0, 0, 0, True): 10}),
    "it is topped up once half has started": (1, {}, {(6, 10, 0, True): 0, (5, 10, 0, True): 5}),
    "it doubles while the workers run dry": (
        1,
        {},
        {(0, 3, n, False): room for n, room in enumerate([10, 20, 40, 80, 100])},
    ),
    "but not before a replay could be compared": (1, {}, {(0, 3, 5, True): 10, (0, 3, 9, True): 10}),
    "slow sessions never queue into the start limit": (450, {}, {(0, 0, 0, True): 2, (0, 3, 1, False): 6}),
    "one slower than the limit still starts": (9000, {}, {(0, 0, 0, True): 1}),
    "failing fast keeps little in flight": (1, FAIL_FAST, {(0, 10, 4, False): 2, (0, 10, 60, False): 20}),
}


@pytest.mark.parametrize(("seconds", "options", "looks"), CASES.values(), ids=CASES)
def test_how_many_are_submitted(seconds, options, looks):
    pace = Pace([trace("b", "", seconds=seconds)], Options(**options))
    names = ("queued", "in_flight", "settled", "cautious")
    assert {look: pace.room(**dict(zip(names, look, strict=True))) for look in looks} == looks
