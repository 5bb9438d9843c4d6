"""A scripted agent that answers only when a test lets it, so that no test depends on timing."""

import asyncio

from testkit.turns import Turn


class HeldAgent:
    def __init__(self, free=0):
        """The first `free` replays are answered at once."""
        self._free, self._held = free, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()

    def __call__(self, case):
        if self._free:
            self._free -= 1
            return Turn(f"answer {case.n}")
        self._held.append(asyncio.get_running_loop().create_future())
        return self._held[-1]

    def release(self, turn=None):
        """Those that are held end with `turn`, and all later ones are answered at once."""
        self._free = 1000
        while self._held:
            answer = self._held.pop()
            answer.get_loop().call_soon_threadsafe(answer.set_result, turn or Turn())
