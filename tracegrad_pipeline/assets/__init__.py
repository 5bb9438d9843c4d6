"""Thin Dagster assets: take the inputs, call one function, return the value and its metadata."""
