"""A list of strings that the program joins into a prompt. A recording shows what it puts between them."""

import re
from collections.abc import Iterable, Sequence

# In a separator, this stands for the number of the item that follows.
_NUMBER = "\x00"
_LONGEST_SEPARATOR = 40


def join(items: Sequence[str], separator: str) -> str:
    later = (separator.replace(_NUMBER, str(number)) + item for number, item in enumerate(items[1:], 2))
    return "".join([items[0], *later])


def separator_of(items: Sequence[str], prompts: Iterable[str]) -> str | None:
    """None unless some prompt holds all the items in order, with the same text between each two."""
    if len(items) < 2:
        return None
    between = re.compile(f"{re.escape(items[0])}(.{{0,{_LONGEST_SEPARATOR}}}?){re.escape(items[1])}", re.DOTALL)
    for prompt in prompts:
        if found := between.search(prompt):
            separator = re.sub(r"(?<!\d)2(?!\d)", _NUMBER, found[1])
            if join(items, separator) in prompt:
                return separator
    return None
