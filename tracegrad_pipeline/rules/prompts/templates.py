"""The ways in which a prompt string can be a template, each read by its own parser."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import cache, partial
from string import Formatter, Template
from typing import TYPE_CHECKING, NamedTuple

from tracegrad_pipeline.model.change import Pieces, Slot, Text, joined

if TYPE_CHECKING:
    from jinja2 import Environment

# What a reader would take for a value to be filled in, in any of the dialects.
PLACEHOLDER = re.compile(r"\$\{\w+\}|\{\{\s*[^\W\d][^{}\"':]*\}\}|\{%[^{}]*%\}|\{[^\W\d][\w.\[\]]*(?:![rsa])?\}")
_NAME_IN_BRACES = re.compile(r"(\{[^\W\d]\w*\})")
_MUSTACHE_TAG = re.compile(r"\{\{!--.*?--\}\}|\{\{\{.*?\}\}\}|\{\{.*?\}\}", re.DOTALL)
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
                tag = []
            elif tag and kind != "whitespace":
                tag.append(value)
    except TemplateSyntaxError as error:
        raise NotATemplate(f"Jinja cannot read it: {error.message}") from error
    if tag:
        raise NotATemplate("a Jinja tag is not closed")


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


def _mustache(text: str) -> Iterator[str | Slot]:
    """Handlebars too. A section is one slot, and a tag that has a line to itself takes that line with it."""
    position = opened = depth = 0
    for tag in _MUSTACHE_TAG.finditer(text):
        name = tag[0].strip("{}~ \n")
        start, end = tag.span()
        line_start, line_end = text.rfind("\n", 0, start) + 1, text.find("\n", end) + 1 or len(text)
        if name.startswith(tuple("#^/!")) and not (text[line_start:start] + text[end:line_end]).strip():
            start, end = line_start, line_end
        if not depth:
            yield text[position:start]
            opened = tag.start()
        depth += (name.startswith(("#", "^")) and name != "^") - name.startswith("/")
        if depth < 0:
            raise NotATemplate("a section is closed that was never opened")
        if not depth and not name.startswith("!"):
            yield Slot(name=text[opened : tag.end()] if name.startswith("/") else f"{{{{{name}}}}}")
        position = end
    if depth:
        raise NotATemplate("a section is not closed")
    yield text[position:]


def _without_margin(margin: int, text: str) -> str:
    """As textwrap.dedent leaves an f-string with a value whose own lines are indented by only this much."""
    return re.sub(rf"(?m)^[ \t]+$|^[ \t]{{{margin}}}", "", text)


class Dialect(NamedTuple):
    syntax: str
    read: Callable[[str], Iterator[str | Slot]]
    layout: str = ""
    unindent: Callable[[str], str] | None = None

    def parse(self, text: Text) -> Pieces:
        pieces = text.pieces
        if self.unindent:
            marker, slots = "\x00", [piece for piece in pieces if isinstance(piece, Slot)]
            flat = "".join(marker if isinstance(piece, Slot) else piece for piece in pieces)
            first, *literals = self.unindent(flat).split(marker)
            pieces = (first, *(piece for pair in zip(slots, literals, strict=False) for piece in pair))
        read = (each for piece in pieces for each in ([piece] if isinstance(piece, Slot) else self.read(piece)))
        return joined(tuple(read))


_SYNTAXES = [
    Dialect("literal", _literal),
    Dialect("dollar", _dollar),
    Dialect("format", _format),
    Dialect("jinja", partial(_jinja, trimmed=False)),
    Dialect("jinja", partial(_jinja, trimmed=True)),
    Dialect("mustache", _mustache),
    Dialect("replaced", _replaced),
]


def dialects(text: Text) -> list[Dialect]:
    """In the order in which they are tried: first those that its file shows, and then the text as it stands."""
    layouts: list[tuple[str, Callable[[str], str] | None]] = [("", None), ("cleandoc", inspect.cleandoc)]
    if "dedent" in text.hints:
        indents = [len(each) for each in re.findall(r"(?m)^[ \t]*(?=\S)", str(text))]
        margins = reversed(range(min(indents, default=0) if len(text.pieces) > 1 else 0))
        layouts += [("dedent", textwrap.dedent), *(("dedent", partial(_without_margin, each)) for each in margins)]
    found = [each._replace(layout=layout, unindent=unindent) for layout, unindent in layouts for each in _SYNTAXES]
    return sorted(found, key=lambda each: (each.layout not in text.hints, each.syntax not in text.hints))
