"""Tool calls in a replay: what should have answered them, and the [tools.NAME] rules."""
