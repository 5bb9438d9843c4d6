"""Reading the files that people save, and writing ours so that a crash never leaves half of one."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput, StoreError

MAX_TEXT_BYTES = 1_000_000


def read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise InvalidInput(f"{path} is not a file. Check the path.")
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InvalidInput(f"{path} is larger than the limit of {MAX_TEXT_BYTES:,} bytes. Is it the right file?")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from error
    if "\x00" in text:
        raise InvalidInput(f"{path} holds NUL characters, as UTF-16 does. Save it as UTF-8.")
    return text


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Keeps the file's mode and owner, and writes through a symlink."""
    target = path.resolve() if path.is_symlink() else path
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
        scratch.replace(target)
    except OSError as error:
        with suppress(OSError):
            scratch.unlink()
        raise StoreError(
            f"Cannot write {path}: {error.strerror}. Nothing was lost; mend that and run the command again."
        ) from error
