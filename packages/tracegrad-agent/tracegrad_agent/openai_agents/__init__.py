"""Kitaru's adapter for OpenAI Agents, extended. Import from here whatever you imported from `kitaru_openai_agents`."""

from kitaru_openai_agents import (
    KitaruRecordingError,
    SessionObserver,
    ToolPolicyError,
    ToolPolicyMissError,
    UnsupportedInterruptionError,
)

from tracegrad_agent.openai_agents.runner import KitaruRunner

__all__ = [
    "KitaruRecordingError",
    "KitaruRunner",
    "SessionObserver",
    "ToolPolicyError",
    "ToolPolicyMissError",
    "UnsupportedInterruptionError",
]
