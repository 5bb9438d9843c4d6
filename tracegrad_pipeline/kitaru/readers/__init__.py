"""One reader for each adapter: they agree on neither where the prompt is nor how subagents are marked."""
