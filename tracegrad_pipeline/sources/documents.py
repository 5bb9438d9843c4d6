"""Reading a prompt file by its kind, and finding the strings that differ between two versions of it."""

import re
from collections.abc import Callable, Mapping
from itertools import zip_longest
from pathlib import PurePath

from tracegrad_pipeline.errors import InvalidInput, Refusal
from tracegrad_pipeline.model.change import Edit, Pieces, Text
from tracegrad_pipeline.sources import data_files, front_matter, python
from tracegrad_pipeline.sources.strings import Document, Held
from tracegrad_pipeline.text import prompt_hash

_READERS: dict[str, Callable[[str, Mapping[str, str]], Document]] = {
    ".py": lambda source, joins: python.read(source),
    ".yaml": data_files.read_yaml,
    ".yml": data_files.read_yaml,
    ".json": data_files.read_json,
    ".toml": data_files.read_toml,
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_OTHER_CODE = frozenset({".js", ".mjs", ".jsx", ".ts", ".tsx", ".go", ".rs", ".java", ".rb", ".ipynb"})


def is_structured(name: str) -> bool:
    """Whether the file holds prompts among other things, so that it is never sent as it is."""
    suffix = PurePath(name).suffix.lower()
    if suffix in _OTHER_CODE:
        raise InvalidInput(f"{name} is code that tracegrad cannot parse. Move the prompt into a text or YAML file.")
    return suffix in _READERS


def whole_text(name: str, source: str) -> Document:
    return Document([Held(Text.of_file(name, source), "", prompt_hash(source))])


def read_document(name: str, source: str, joins: Mapping[str, str] | None = None) -> Document:
    """`joins` has the separator of each list that is to be read as one string."""
    if not is_structured(name):
        return front_matter.read(name, source) or whole_text(name, source)
    try:
        return _READERS[PurePath(name).suffix.lower()](source, joins or {})
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{name} cannot be parsed ({error}). Mend it, and try again.") from error


def _more_than_strings(name: str, line: int) -> Refusal:
    return Refusal(
        f"{name} differs from its baseline in more than prompt strings, first near line {line}. "
        "A replay cannot make that change. Leave it for another commit, or register the new code as an "
        "agent version and verify that version."
    )


def differing_strings(name: str, baseline: Document, candidate: Document) -> list[Edit]:
    """Refuses two versions that differ in more than strings, comments and layout."""
    for old, new in zip_longest(baseline.shape, candidate.shape):
        if old is None or new is None or old[0] != new[0]:
            raise _more_than_strings(name, (new or old)[1])
    edits: dict[Pieces, Edit] = {}
    for before, after in ((old.text, new.text) for old, new in zip(baseline.strings, candidate.strings, strict=True)):
        if before.pieces != after.pieces and str(before) == str(after):
            raise _more_than_strings(name, after.line)
        if before.pieces != after.pieces and _SURROGATE.search(f"{before}{after}"):
            raise InvalidInput(
                f"{name}, line {after.line}: an escape from \\ud800 to \\udfff is half a character, which no model can "
                "be sent. Write the character itself."
            )
        twin = edits.setdefault(before.pieces, Edit(before=before, after=after)).after
        if twin.pieces != after.pieces:
            raise Refusal(
                f"{name}: lines {twin.line} and {after.line} held the same text, so nothing shows which of them a "
                "session was sent. Edit both alike, or register the new code as an agent version and verify that."
            )
    return [edit for edit in edits.values() if str(edit.before).strip() != str(edit.after).strip()]
