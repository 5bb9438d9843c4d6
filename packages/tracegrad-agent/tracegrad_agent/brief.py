"""What tracegrad sends with a replay. It rides in the tool policy, as the answers of a tool that does not exist."""

import json
from dataclasses import dataclass, field
from typing import Any

from kitaru.api_models.v1.replay_config import StaticConfig, ToolPolicy

from tracegrad_agent.safety import Stopped

# 2 has `near` among its tool rules, which an agent that knows only 1 would pass over.
VERSIONS = (1, 2)
CARRIER = "__tracegrad__"
# Kitaru's own adapters fail on this name, as a model or as a tool's policy, before they call anything.
NEEDS_EXTENSION = "this-replay-needs-the-adapter-from-tracegrad_agent"
ANY_SPEAKER = "*"

Json = Any


@dataclass(frozen=True)
class Brief:
    version: int
    model: str | None = None
    replaces: list[str] = field(default_factory=list)
    """The models that the main agent asked for in the recording."""
    texts: list[list[str]] = field(default_factory=list)
    """The prompts to send, each as its parts, from the first call's on. With no speakers, none is sent."""
    speakers: dict[str, list[dict[str, Json]]] = field(default_factory=dict)
    """For each agent or node, its recorded calls in order: the position of its `text`, and what it came `after`."""
    was: list[str] = field(default_factory=list)
    """The lines of the recorded prompts that the edit takes out."""
    rewrites: list[dict[str, Json]] = field(default_factory=list)
    """For a prompt that the recording lacks: the `versions` of each edited string, and the one that is `wanted`."""
    identities: list[str] = field(default_factory=list)
    """The stamped identity of each agent that the sessions began at."""
    other_agent: bool = False
    """A shadow replay gives the recorded prompts to another agent than the one that sent them."""
    opening: Json = None
    """What the first model call was sent, where the session's inputs do not hold all of it. Of an import, that is
    what the user and the model had `said`."""
    prompt: str | None = None
    """The user's message, in place of the one in the inputs."""
    calls: list[dict[str, Json]] | None = None
    """The session's own tool calls with their results. Without them, Kitaru's history is asked."""
    steps: dict[str, str | None] = field(default_factory=dict)
    """A graph's nodes that answered tool calls with their own code. One that did no more has the key that it wrote."""
    signals: list[str] = field(default_factory=list)
    """The tools that a graph's models called and that nothing answered, such as one that marks the end."""
    rules: dict[str, dict[str, Json]] = field(default_factory=dict)
    """The [tools.NAME] tables."""


def read_brief(policy: ToolPolicy) -> Brief | None:
    config = policy.tools.get(CARRIER)
    cargo = (
        {case.match["carries"]: json.loads(case.result) for case in config.cases if case.match}
        if isinstance(config, StaticConfig)
        else {}
    )
    if "brief" not in cargo:
        return None
    if cargo["brief"]["version"] not in VERSIONS:
        raise Stopped(
            "it comes from another release of tracegrad. Install the same release of tracegrad-agent", spent=False
        )
    return Brief(**cargo["brief"], rewrites=cargo.get("rewrites", []))
