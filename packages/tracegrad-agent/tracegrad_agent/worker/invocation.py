"""Recognising the commands that a fork can run just as the shell would."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tracegrad_agent.worker.forkserver.messages import TASK_VARIABLES, Target, TargetKind

# Words and quotes with nothing for a shell to expand, redirect or chain.
_PLAIN_WORDS = re.compile(r"""(?:[\w@%+=:,./ \t-]|'[^']*'|"[^"$`\\]*")+""")
_PYTHON = re.compile(r"python(3(\.\d+)?t?)?")
_FLAGS = re.compile(r"-[bBEIOPqsu]+|-[WX].+")
_KINDS: dict[str, TargetKind] = {"-m": "module", "-c": "code"}


class NotForkable(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Invocation:
    """All that two tasks must have in common to be forked from one server."""

    command_line: tuple[str, ...]
    through_shell: bool
    options: tuple[str, ...]
    """The start of the command line: the interpreter and its own options."""
    kind: TargetKind
    import_folder: str
    folder: str
    folder_inode: int
    """A folder that was replaced is another folder, though it has the same name."""
    interpreter: str
    environment: frozenset[tuple[str, str]]

    def __str__(self) -> str:
        return shlex.join(self.command_line)

    @property
    def target(self) -> Target:
        source, *arguments = self.command_line[len(self.options) + (self.kind != "script") :]
        return Target(
            kind=self.kind,
            source=source,
            arguments=arguments,
            command_line=list(self.command_line),
            import_folder=self.import_folder,
        )


def recognise(command: str | list[str], working_dir: str | None, env: Mapping[str, str]) -> Invocation:
    words = _words(command) if isinstance(command, str) else command
    if not words or not _PYTHON.fullmatch(Path(words[0]).name) or "=" in words[0]:
        raise NotForkable("it does not begin with python")
    count = _count_options(words)
    kind = _KINDS.get(words[count], "script")
    try:
        folder = Path(working_dir or ".").absolute()
        return Invocation(
            command_line=tuple(words),
            through_shell=isinstance(command, str),
            options=tuple(words[:count]),
            kind=kind,
            import_folder=_import_folder(kind, folder, words[count]),
            folder=str(folder),
            folder_inode=folder.stat().st_ino,
            interpreter=_interpreter(words[0], folder, env),
            environment=frozenset(each for each in env.items() if each[0] not in TASK_VARIABLES),
        )
    except (OSError, ValueError) as error:
        raise NotForkable(f"its files cannot be read ({error})") from error


def _words(command: str) -> list[str]:
    if not _PLAIN_WORDS.fullmatch(command.strip()):
        raise NotForkable("it uses shell syntax")
    return shlex.split(command)


def _count_options(words: list[str]) -> int:
    count = 1
    while count < len(words) and (words[count] in ("-W", "-X") or _FLAGS.fullmatch(words[count])):
        count += 2 if words[count] in ("-W", "-X") else 1
    rest = words[count:]
    if not rest or (rest[0] in _KINDS and len(rest) == 1):
        raise NotForkable("it names nothing to run")
    if rest[0].startswith("-") and rest[0] not in _KINDS:
        raise NotForkable(f"it gives Python the option {rest[0]}")
    return count


def _import_folder(kind: TargetKind, folder: Path, script: str) -> str:
    if kind == "code":
        return ""
    if kind == "module":
        return str(folder.resolve())
    path = folder / script
    if path.suffix != ".py" or not path.is_file():
        raise NotForkable(f"{script} is not a Python source file")
    return str(path.resolve().parent)


def _interpreter(program: str, folder: Path, env: Mapping[str, str]) -> str:
    search = os.pathsep.join(str(folder / entry) for entry in os.get_exec_path(env))
    found = shutil.which(str(folder / program) if "/" in program else program, path=search)
    if found is None:
        raise NotForkable(f"{program} was not found")
    with Path(found).open("rb") as file:
        # A wrapper may do anything before it starts Python, and expects to do it for every task.
        if file.read(4) != b"\x7fELF":
            raise NotForkable(f"{found} is a wrapper script, not Python itself")
    return found
