"""Kitaru's adapter for PydanticAI, extended. Import from here whatever you imported from `kitaru_pydantic_ai`."""

from kitaru_pydantic_ai import CostCalculator, PydanticAIUsageSummary, ToolPolicyError, ToolPolicyMissError

from tracegrad_agent.pydantic_ai.agent import KitaruAgent

__all__ = ["CostCalculator", "KitaruAgent", "PydanticAIUsageSummary", "ToolPolicyError", "ToolPolicyMissError"]
