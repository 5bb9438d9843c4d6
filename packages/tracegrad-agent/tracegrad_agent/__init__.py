"""What runs beside your agent, so that tracegrad can verify it. This file imports nothing."""
