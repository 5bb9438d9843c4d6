"""A prompt file that begins with YAML between two lines of dashes, as .prompt and .prompty files do."""

import re
from contextlib import suppress
from pathlib import PurePath

from tracegrad_pipeline.model.change import Text
from tracegrad_pipeline.sources.data_files import load_yaml
from tracegrad_pipeline.sources.strings import Document

_FRONT_MATTER = re.compile(r"(?:#.*\n|\n)*---[ \t]*\n((?:.*\n)*?)---[ \t]*(?:\n|\Z)")
_ROLE_MARKERS = {
    ".prompty": re.compile(r"(?im)^[ \t]*#?[ \t]*(system|developer|user|assistant)[ \t]*:[ \t]*$"),
    ".prompt": re.compile(r"\{\{\s*(role\s+[\"']\w+[\"']|history)\s*\}\}"),
}


def front_matter(source: str) -> re.Match[str] | None:
    """A Markdown rule has no names and values behind it."""
    with suppress(ValueError, RecursionError):
        found = _FRONT_MATTER.match(source)
        loaded = load_yaml(found[1]) if found else None
        if isinstance(loaded, list) and loaded and isinstance(loaded[0], dict):
            return found
    return None


def read(name: str, source: str) -> Document | None:
    """Each role's text is one string. None for a file that is all prompt."""
    found, markers = front_matter(source), _ROLE_MARKERS.get(PurePath(name).suffix.lower())
    body = source[found.end() :] if found else source
    parts = ["", *(markers.split(body) if markers else [body])]
    if not found and len(parts) == 2:
        return None
    document = Document(shape=[(repr(load_yaml(found[1])) if found else "", 1)])
    for role, section in zip(parts[::2], parts[1::2], strict=True):
        if text := section.strip():
            line = source.count("\n", 0, source.rfind(text)) + 1
            document.add(Text.of_file(name, text, line), role.lower())
            document.shape.append((role.lower(), line))
    return document
