"""Kitaru's database sorts an object's keys, and a model reads them in order. So the order is recorded beside them."""

from collections.abc import Iterator, Sequence

from tracegrad_agent.brief import Json


def _key_lists(value: Json) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict):
        yield tuple(value)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _key_lists(item)


def key_order(value: Json) -> list[list[str]]:
    """Each order of keys that the database would not keep."""
    return [
        list(keys)
        for keys in dict.fromkeys(_key_lists(value))
        if list(keys) != sorted(keys, key=lambda key: (len(key.encode()), key.encode()))
    ]


def declared_order(schema: Json) -> list[list[str]]:
    """Kitaru's own adapters record no order. A result's type may still give it."""
    if isinstance(schema, dict):
        own = [list(schema["properties"])] if isinstance(schema.get("properties"), dict) else []
        return own + declared_order(list(schema.values()))
    return [keys for item in schema for keys in declared_order(item)] if isinstance(schema, list) else []


def in_order(value: Json, orders: Sequence[Sequence[str]]) -> Json:
    known = {frozenset(keys): keys for keys in reversed(orders)}

    def ordered(item: Json) -> Json:
        if isinstance(item, dict):
            return {key: ordered(item[key]) for key in known.get(frozenset(item), item)}
        return list(map(ordered, item)) if isinstance(item, list) else item

    return ordered(value) if known else value
