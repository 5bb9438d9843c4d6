"""JSON pointers, as Kitaru's selectors and a step's settings use them."""

from jsonpointer import JsonPointer, JsonPointerException
from pydantic import JsonValue


def resolve(document: JsonValue, pointer: str | None) -> JsonValue:
    """None where the pointer leads nowhere."""
    if pointer is None:
        return None
    try:
        path = JsonPointer(pointer)
        for part in path.parts:
            # The library would also index into text, and give a marker for the end of a list.
            if not isinstance(document, dict | list) or (isinstance(document, list) and part == "-"):
                return None
            document = path.walk(document, part)
    except JsonPointerException:
        return None
    return document
