"""Kitaru's list filters, within the server's limits."""

from collections.abc import Iterator, Sequence

from kitaru.api_models.v1.filter import AndFilter, Filter, FilterCondition, FilterOp, NotFilter, OrFilter

PAGE = 1000
IN_LIMIT = 100


def where(field: str, value: object, op: FilterOp = FilterOp.EQ) -> Filter:
    return FilterCondition(field=field, op=op, value=value)


def among(field: str, values: Sequence[str]) -> Filter:
    return where(field, list(values), FilterOp.IN)


def missing(field: str) -> Filter:
    return where(field, None, FilterOp.IS_NULL)


def all_of(*filters: Filter) -> Filter:
    return AndFilter.model_validate({"and": filters})


def any_of(*filters: Filter) -> Filter:
    return OrFilter.model_validate({"or": filters})


def negated(condition: Filter) -> Filter:
    return NotFilter.model_validate({"not": condition})


def in_chunks(field: str, values: Sequence[str]) -> Iterator[Filter]:
    return (among(field, values[start : start + IN_LIMIT]) for start in range(0, len(values), IN_LIMIT))
