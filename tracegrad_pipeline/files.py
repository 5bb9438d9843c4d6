"""Reading the files that people save, and writing ours so that a crash never leaves half of one."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput, StoreError

MAX_TEXT_BYTES = 1_000_000


def _too_large(name: str | Path) -> InvalidInput:
    return InvalidInput(f"{name} is larger than the limit of {MAX_TEXT_BYTES:,} bytes. Is it the right file?")


def decode_text(content: bytes, name: str | Path) -> str:
    """Without a byte order mark, and with LF line ends."""
    if len(content) > MAX_TEXT_BYTES:
        raise _too_large(name)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{name} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    if "\x00" in text:
        raise InvalidInput(f"{name} holds NUL characters, as UTF-16 does. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InvalidInput(f"{path} is not a file. Check the path.")
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise _too_large(path)
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), path)


def through_symlink(path: Path) -> Path:
    return path.resolve() if path.is_symlink() else path


def stage(path: Path, content: bytes, *, durable: bool = True) -> Path:
    """Write the content beside the file, with its mode and owner, ready to be renamed over it."""
    target = through_symlink(path)
    scratch = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("wb") as file:
            with suppress(FileNotFoundError, PermissionError):
                shutil.copymode(target, scratch)
                os.chown(scratch, target.stat().st_uid, target.stat().st_gid)
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
    except OSError as error:
        with suppress(OSError):
            scratch.unlink()
        raise StoreError(
            f"Cannot write {path}: {error.strerror}. Nothing was lost; mend that and try again."
        ) from error
    return scratch


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    stage(path, content, durable=durable).replace(through_symlink(path))
