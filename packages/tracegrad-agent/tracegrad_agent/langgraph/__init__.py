"""Kitaru's adapter for LangGraph, extended. Import from here whatever you imported from `kitaru_langgraph`."""

from kitaru_langgraph import (
    CapabilityOperation,
    CapabilityTarget,
    CapabilityTargetKind,
    CapturePolicy,
    LangGraphAdapterError,
    LangGraphCapabilityView,
    LocalSubagentFactorySpec,
    ToolPolicyError,
    ToolPolicyMissError,
    UnsupportedCapabilityError,
    UnsupportedInvocationError,
    UnsupportedWorkerInterruptError,
)

from tracegrad_agent.langgraph.runner import KitaruGraphRunner

__all__ = [
    "CapabilityOperation",
    "CapabilityTarget",
    "CapabilityTargetKind",
    "CapturePolicy",
    "KitaruGraphRunner",
    "LangGraphAdapterError",
    "LangGraphCapabilityView",
    "LocalSubagentFactorySpec",
    "ToolPolicyError",
    "ToolPolicyMissError",
    "UnsupportedCapabilityError",
    "UnsupportedInvocationError",
    "UnsupportedWorkerInterruptError",
]
