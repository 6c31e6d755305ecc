"""Writing files so that none is lost and a reader never sees half of one, and text so that it stays text."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from cropmill.errors import UserError


def given_path(value: object) -> Path:
    return Path(str(value)).expanduser()


def given_root(value: object) -> Path | str:
    """A path, or the text of a URL."""
    text = str(value)
    return text.rstrip("/") if "://" in text.removeprefix("file://") else given_path(text.removeprefix("file://"))


def absolute(value: object) -> str:
    """The same place from any folder."""
    return str(root.absolute() if isinstance(root := given_root(value), Path) else root)


def claim_outputs(outputs: Sequence[Path], overwrite: object, inputs: Iterable[str | Path]) -> None:
    """Every command calls this before its work, with all that it will write and all that it reads.

    An existing file is replaced only with `overwrite`, and an input never. A folder among the inputs stands for
    every file in it.
    """
    if not isinstance(overwrite, bool):
        raise UserError(f"overwrite is {overwrite!r}, but it should be true or false.")
    for number, output in enumerate(outputs):
        if output.resolve() in map(Path.resolve, outputs[:number]):
            raise UserError(
                f"{output} would be written twice, and only the last kept. Give each output its own name; "
                "in a sweep, put ${hydra:job.num} in it, in single quotes."
            )
        holder = next(parent for parent in output.absolute().parents if parent.exists())
        if not (holder.is_dir() and os.access(holder, os.W_OK)):
            raise UserError(f"cannot write {output}: {holder} isn't a writable folder. Choose another place.")
    existing = {
        output: {_inode(own) for own in (output, *output.resolve().parents)} for output in outputs if output.exists()
    }
    for source in inputs if existing else ():
        for output in (output for output, inodes in existing.items() if _inode(source) in inodes):
            raise UserError(
                f"{output} is one of this command's inputs, and would be overwritten. Choose another output."
            )
    for output in existing if not overwrite else ():
        raise UserError(f"{output} already exists. Choose another output, or add overwrite=true to replace it.")


def _inode(path: str | Path) -> object:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return path
    return status.st_dev, status.st_ino


def without_passwords(text: str) -> str:
    """URLs lose their user name and password."""
    return re.sub(r"(?i)\b((?:https?|s?ftp)://|\w+://(?=[^\s<>/@]*:))[^\s<>]*@", r"\1", text)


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
        temporary.write_text(without_passwords(text), "utf-8", errors="replace")


def write_json(path: Path, value: Any) -> None:
    """NaN and infinity, which JSON lacks, become null."""
    plain = json.loads(json.dumps(value), parse_constant=lambda _: None)
    write_text(path, json.dumps(plain, indent=2, ensure_ascii=False) + "\n")


def from_yaml(text: str) -> Any:
    """This and `as_yaml` go through libyaml, which PyYAML's wheels have, and which is ten times as fast."""
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def as_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False, allow_unicode=True)


def cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) and not value[1:].isdecimal():
        return f"'{value}"
    return value


def printable(text: object) -> str:
    """Without control characters, with which a file's name could command a terminal, and without passwords."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in without_passwords(str(text)))
