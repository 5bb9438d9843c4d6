"""Kitaru's worker, with tasks forked from a process that has already imported their libraries."""
