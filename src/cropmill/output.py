"""Writing files so that a reader never sees half of one, and text so that it stays text."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cropmill.errors import UserError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"cannot write {path}: {error.strerror or error}. Free some space, or choose a writable place."
        ) from error


def sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`. What is written there replaces `path` once it is whole and on the disk."""
    temporary = path.with_name(f".partial.{path.name}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            sync(temporary)
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    with atomically(path) as temporary:
        temporary.write_text(text, "utf-8", errors="replace")


def write_json(path: Path, value: Any) -> None:
    """NaN and infinity, which JSON lacks, become null."""
    plain = json.loads(json.dumps(value), parse_constant=lambda _: None)
    write_text(path, json.dumps(plain, indent=2, ensure_ascii=False) + "\n")


def cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) and not value[1:].isdecimal():
        return f"'{value}"
    return value


def printable(text: object) -> str:
    """Without control characters, with which a file's name could command a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))
