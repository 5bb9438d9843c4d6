"""What runs beside your agent: Kitaru's adapters, extended so that tracegrad can verify it, and a quicker worker."""

from tracegrad_agent.safety import safe_in_replay

__all__ = ["safe_in_replay"]
