from datetime import timedelta
from types import SimpleNamespace

import pytest

from testkit.records import EPOCH
from tracegrad_pipeline.kitaru.readers.branches import branches
from tracegrad_pipeline.kitaru.readers.generic import Asked, Said

# Each model call: the second at which it starts, the tool result that it saw last, and the call that it makes.
CASES = {
    "one conversation": ([(0, "", "a"), (2, "a", "b"), (4, "b", "")], [0, 0, 0]),
    "one subagent after another": ([(0, "", "a"), (2, "a", ""), (4, "", "b"), (6, "b", "")], [0, 0, 0, 0]),
    "two side by side": ([(0, "", "a"), (0, "", "b"), (2, "b", ""), (3, "a", "")], [1, 2, 2, 1]),
    "two from one history": ([(0, "", "a"), (2, "a", "b"), (2, "a", "c"), (4, "c", "d")], [1, 1, 3, 3]),
    "a guardrail beside the agent": ([(0, "", "a"), (0, "", ""), (2, "a", "")], [0, 0, 0]),
}


@pytest.mark.parametrize(("calls", "expected"), CASES.values(), ids=CASES)
def test_only_conversations_that_overlap_are_branches(calls, expected):
    starts = [EPOCH + timedelta(seconds=start) for start, _, _ in calls]
    nodes = [SimpleNamespace(started_at=start, ended_at=start + timedelta(seconds=1)) for start in starts]
    said = [Said("", [Asked(made, "search", {})] if made else []) for _, _, made in calls]
    assert branches(nodes, said, {at: seen for at, (_, seen, _) in enumerate(calls)}) == expected
