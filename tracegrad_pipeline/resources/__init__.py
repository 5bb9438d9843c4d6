"""Dagster resources, and the instance that they run in."""
