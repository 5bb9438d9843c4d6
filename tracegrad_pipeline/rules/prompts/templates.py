"""The ways in which a prompt string can be a template, each read by its own parser."""

import inspect
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from string import Formatter, Template
from typing import TYPE_CHECKING

from tracegrad_pipeline.model.change import Pieces, Slot, Text, joined

if TYPE_CHECKING:
    from jinja2 import Environment

Dialect = Callable[[Text], Pieces]

# What a reader would take for a value to be filled in, in any of the dialects.
PLACEHOLDER = re.compile(r"\$\{\w+\}|\{\{\s*[^\W\d][^{}\"':]*\}\}|\{%[^{}]*%\}|\{[^\W\d][\w.\[\]]*(?:![rsa])?\}")
_NAME_IN_BRACES = re.compile(r"(\{[^\W\d]\w*\})")
_JINJA_BLOCKS = frozenset({"if", "for", "macro", "call", "filter", "with", "block", "autoescape"})


class NotATemplate(ValueError):
    """The text cannot be read in this dialect."""


def _literal(text: str) -> Iterator[str | Slot]:
    yield text


def _format(text: str) -> Iterator[str | Slot]:
    try:
        for literal, field, spec, conversion in Formatter().parse(text):
            yield literal
            if field is not None:
                if not re.fullmatch(r"[\w.\[\]-]*", field):
                    raise ValueError(f"{{{field}}} is no field")
                yield Slot(name=f"{{{field}{f'!{conversion}' if conversion else ''}{f':{spec}' if spec else ''}}}")
    except ValueError as error:
        raise NotATemplate(f"str.format cannot read it: {error}") from error


def _replaced(text: str) -> Iterator[str | Slot]:
    """Names in braces that code fills with str.replace, so that other braces need no doubling."""
    for position, piece in enumerate(_NAME_IN_BRACES.split(text)):
        yield Slot(name=piece) if position % 2 else piece


def _dollar(text: str) -> Iterator[str | Slot]:
    position = 0
    for match in Template.pattern.finditer(text):
        yield text[position : match.start()]
        name = match["named"] or match["braced"]
        yield Slot(name=f"${{{name}}}") if name else "$"
        position = match.end()
    yield text[position:]


@cache
def _jinja_environment(trimmed: bool) -> "Environment":
    from jinja2 import Environment  # Slow to import, and most prompts are settled before it is needed.

    return Environment(keep_trailing_newline=True, trim_blocks=trimmed, lstrip_blocks=trimmed)


def _jinja_tags(text: str, trimmed: bool) -> Iterator[str | list[str]]:
    """Plain text, or the tokens of one tag."""
    from jinja2 import TemplateSyntaxError

    tag: list[str] = []
    try:
        for _, kind, value in _jinja_environment(trimmed).lex(text):
            if kind == "data":
                yield value
            elif kind in ("variable_begin", "block_begin"):
                tag = [value.strip()]
            elif kind in ("variable_end", "block_end"):
                yield [*tag, value.strip()]
            elif kind != "whitespace":
                tag.append(value)
    except TemplateSyntaxError as error:
        raise NotATemplate(f"Jinja cannot read it: {error.message}") from error


def _jinja(text: str, *, trimmed: bool) -> Iterator[str | Slot]:
    """A block is one slot, named by all that it holds."""
    depth, block = 0, ""
    for tag in _jinja_tags(text, trimmed) if "{" in text else [text]:
        if isinstance(tag, str):
            if not depth:
                yield tag
            block += tag if depth else ""
            continue
        word = tag[1] if tag[0].startswith("{%") else ""
        depth += (word in _JINJA_BLOCKS or (word == "set" and "=" not in tag)) - word.startswith("end")
        block += f"{tag[0][:2]} {' '.join(tag[1:-1])} {tag[-1][-2:]}"
        if depth <= 0:
            yield Slot(name=block)
            depth, block = 0, ""
    if depth:
        raise NotATemplate("a Jinja block is not closed")


def _dedented(text: Text) -> Pieces:
    """As textwrap.dedent or inspect.cleandoc leaves an indented string."""
    marker = "\x00"
    flat = inspect.cleandoc("".join(marker if isinstance(piece, Slot) else piece for piece in text.pieces))
    literals, slots = flat.split(marker), [piece for piece in text.pieces if isinstance(piece, Slot)]
    return (literals[0], *(piece for pair in zip(slots, literals[1:], strict=False) for piece in pair))


def _dialect(read: Callable[[str], Iterator[str | Slot]], *, dedent: bool) -> Dialect:
    def parse(text: Text) -> Pieces:
        pieces = _dedented(text) if dedent else text.pieces
        return joined(tuple(each for piece in pieces for each in ([piece] if isinstance(piece, Slot) else read(piece))))

    return parse


_READERS = (_literal, _dollar, _format, partial(_jinja, trimmed=False), partial(_jinja, trimmed=True), _replaced)
DIALECTS = [_dialect(read, dedent=dedent) for dedent in (False, True) for read in _READERS]
"""In the order in which they are tried: text that matches as it stands is literal."""
