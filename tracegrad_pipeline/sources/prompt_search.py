"""Finding the file of a project that holds a recorded prompt."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.change import Edit
from tracegrad_pipeline.rules.prompts.patterns import Matcher
from tracegrad_pipeline.sources.documents import read_document
from tracegrad_pipeline.sources.project_files import is_a_test_or_a_document, project_files

_ENDINGS = {".py", ".yaml", ".yml", ".json", ".toml", ".md", ".txt", ".j2", ".jinja", ".jinja2", ".prompt", ".tmpl"}
_ENDINGS |= {".prompty", ".hbs", ".handlebars", ".mustache"}
_PHRASE = 3
_MOST_PHRASES = 60
_MOST_FILES = 20_000
_PARSED_FILES = 20


def _phrases(prompts: Sequence[str]) -> list[str]:
    lines = (line.split() for prompt in prompts for line in prompt.splitlines())
    phrases = list(
        dict.fromkeys(" ".join(words[at : at + _PHRASE]) for words in lines for at in range(0, len(words) - 1, _PHRASE))
    )
    return phrases[:: len(phrases) // _MOST_PHRASES + 1]


def _fit(file: Path, prompts: Sequence[str]) -> int:
    with suppress(InvalidInput):
        texts = {
            each.text for each in read_document(file.name, read_text(file)).strings if " " in str(each.text).strip()
        }
        return sum(
            weight for text in texts for weight in map(Matcher(Edit(before=text, after=text)).matched_weight, prompts)
        )
    return 0


def _texts(root: Path) -> Iterator[tuple[Path, str]]:
    for file in islice((each for each in project_files(root) if each.suffix.lower() in _ENDINGS), _MOST_FILES):
        with suppress(InvalidInput):
            yield file, " ".join(read_text(file).split())


def is_written_elsewhere(root: Path, file: Path, sentences: Sequence[str]) -> bool:
    """A receipt keeps old lines too, and is not where an agent reads them."""
    return any(
        all(" ".join(each.split()) in text for each in sentences)
        for other, text in _texts(root)
        if other != file and not other.name.endswith(".receipt.json") and not is_a_test_or_a_document(root, other)
    )


def prompt_file(root: Path, prompts: Sequence[str]) -> Path | None:
    """The file whose strings explain most of the prompts; or, as after an edit, the one that shares most phrases."""
    phrases = _phrases(prompts)
    shared = {file: sum(phrase in text for phrase in phrases) for file, text in _texts(root)}
    aside = partial(is_a_test_or_a_document, root)
    likely = sorted((file for file in shared if shared[file]), key=lambda file: (aside(file), -shared[file], str(file)))
    fits = {file: _fit(file, prompts) for file in likely[:_PARSED_FILES]}
    close = [file for file, fit in fits.items() if fit * 10 > sum(map(len, prompts)) or shared[file] * 3 > len(phrases)]
    return max(close, key=lambda file: (not aside(file), fits[file]), default=None)
