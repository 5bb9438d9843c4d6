"""A project's receipts: which text each vouches for, and whether one agent's files were ever sent together."""

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.decision import Receipt
from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.sources.project_files import project_files
from tracegrad_pipeline.store.decisions import RECEIPT_ENDING, receipt_path
from tracegrad_pipeline.store.formats import read_record
from tracegrad_pipeline.text import prompt_hash

_MOST_FILES = 500_000


def normal(path: Path) -> Path:
    """A symlink to the file stays one, since its receipt is beside the link."""
    return path.parent.resolve() / path.name


def receipts(root: Path) -> dict[Path, Receipt]:
    """By prompt file."""
    paths = (each for each in islice(project_files(root), _MOST_FILES) if each.name.endswith(RECEIPT_ENDING))
    files = [each.with_name(each.name.removesuffix(RECEIPT_ENDING)) for each in paths]
    return {file: found for file in files if file.is_file() and (found := read_record(receipt_path(file), Receipt))}


def changed_strings(name: str, text: str, receipt: Receipt) -> list[int | None] | None:
    """The lines of the strings that no replay sent and that have changed, with None for one that is gone.

    Returns None if one that was sent has changed, or the file is all prompt.
    """
    if not receipt.prompt_strings:
        return None
    from tracegrad_pipeline.sources.documents import read_document  # Slow to import, and most files are plain.

    document, known = read_document(name, text), set(receipt.other_strings or ())
    if set(receipt.prompt_strings) != set(document.vouched_for(receipt.prompt_strings)):
        return None
    others = document.others(receipt.prompt_strings)
    new = [each for each in others if each.mark not in known]
    gone = known - {each.mark for each in others}
    # A new key or name cannot reach a prompt without other code, which no check of strings can see.
    lines: list[int | None] = [each.text.line for each in new if gone or each.has_words]
    return lines or [None] * len(gone)


def is_written_for(receipt: Receipt, name: str, text: str) -> bool:
    with suppress(InvalidInput):
        return receipt.candidate_prompt_hash == prompt_hash(text) or changed_strings(name, text, receipt) is not None
    return False


def relative_to(file: Path, beside: Mapping[Path, str]) -> dict[str, str]:
    return {os.path.relpath(other, file.parent): text for other, text in beside.items() if other != file}


def absolute(folder: Path, beside: Mapping[str, str]) -> dict[Path, str]:
    return {normal(folder / name): text for name, text in beside.items()}


def sent_apart(root: Path, own: Mapping[Path, str], beside: Mapping[Path, str], agent_id: str | None) -> Finding | None:
    """Edits that were each verified alone may clash. So one verification must have had all the agent's files.

    `own` has the hashes of the files that are asked about, and `beside` those that their own verification had too.
    """
    others = {file: receipt for file, receipt in receipts(root).items() if file not in own}
    now = {file: receipt.candidate_prompt_hash for file, receipt in others.items()} | dict(own)
    agents = {file: receipt for file, receipt in others.items() if agent_id and receipt.agent_id == agent_id}

    def differing(sent: Mapping[Path, str]) -> list[Path]:
        return sorted(file for file in {*own, *agents, *sent} if sent.get(file) != now.get(file))

    theirs = (
        absolute(file.parent, each.beside) | {file: now[file]} for file, each in agents.items() if not each.forced
    )
    apart = differing({**beside, **own})
    return (
        finding("gate_apart", other=os.path.relpath(apart[0], root)) if apart and all(map(differing, theirs)) else None
    )
