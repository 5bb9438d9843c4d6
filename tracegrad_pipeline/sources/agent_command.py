"""Which adapter an agent's command uses, as far as its code on this machine shows. Nothing is imported or run."""

import ast
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.files import read_text

_FRAMEWORKS = {"KitaruAgent": "pydantic_ai", "KitaruGraphRunner": "langgraph", "KitaruRunner": "openai-agents"}
_MAX_FILES = 50


@dataclass(frozen=True)
class AdapterUse:
    file: Path
    framework: str
    extended: bool
    """It is tracegrad-agent's class, and not Kitaru's own."""


def _module_files(folder: Path, module: str) -> Iterator[Path]:
    path = Path(*module.split("."))
    for root in (folder, folder / "src") if module else ():
        for file in (root / f"{path}.py", root / path / "__main__.py", root / path / "__init__.py"):
            if file.is_file():
                yield file


def _entry_files(command: str, folder: Path) -> list[Path]:
    with suppress(ValueError):
        words = shlex.split(command)
        for word, following in zip(words, [*words[1:], ""], strict=True):
            if word == "-m":
                return list(_module_files(folder, following))
            if word.endswith(".py"):
                return [folder / word]
    return []


def adapter_use(command: str, folder: Path) -> AdapterUse | None:
    """Follows the imports that lead from the command's script to other files of the project."""
    files = _entry_files(command, folder)
    for position, file in enumerate(files):
        try:
            nodes = list(ast.walk(ast.parse(read_text(file)))) if position < _MAX_FILES else []
        except (InvalidInput, SyntaxError, RecursionError):
            continue
        used = {node.id for node in nodes if isinstance(node, ast.Name)}
        for node in nodes:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                module = node.module or ""
                modules = [module, *(f"{module}.{alias.name}".lstrip(".") for alias in node.names)]
                for alias in node.names if module.startswith(("kitaru_", "tracegrad_agent.")) else ():
                    if alias.name in _FRAMEWORKS and (alias.asname or alias.name) in used:
                        return AdapterUse(file, _FRAMEWORKS[alias.name], module.startswith("tracegrad_agent."))
            found = (each for name in modules for root in (folder, file.parent) for each in _module_files(root, name))
            files += [each for each in dict.fromkeys(found) if each not in files]
    return None
