"""Replay recorded agent sessions under a candidate prompt before you write it.

This file imports nothing, so that the quick commands stay quick. For notebooks, see `tracegrad_pipeline.api`.
"""
