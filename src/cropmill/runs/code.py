"""The user's own code that a run uses: finding it, keeping a copy, and telling whether it has changed."""

import ast
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from cropmill.files import atomically
from cropmill.runs.folder import RunFolder


class OwnCode:
    """The imported modules that `targets` are in, and those that they import, unless they are installed libraries."""

    def __init__(self, targets: Iterable[str]) -> None:
        self.files: dict[str, Path] = {}
        self.digests: dict[str, str] = {}  # which comments and layout don't change
        waiting = list(targets)
        while waiting:
            name = waiting.pop()
            waiting += [name.rpartition(".")[0]] if "." in name else []
            if name not in self.files and (file := _own_file(name)):
                with suppress(OSError, SyntaxError):
                    tree = ast.parse(file.read_bytes())
                    self.files[name], self.digests[name] = file, xxh3_64_hexdigest(ast.unparse(tree).encode())
                    waiting += _imports(tree, sys.modules[name].__package__)

    def changed_since(self, record: Mapping[str, Any]) -> list[Path]:
        """`record` is a run.json. Only modules that both have can be compared."""
        then = last_code(record)
        return [self.files[name] for name, digest in sorted(self.digests.items()) if then.get(name, digest) != digest]

    def save(self, folder: Path) -> None:
        for name, file in self.files.items():
            with atomically(folder / f"{name}.py") as copy:
                copy.write_bytes(file.read_bytes())


def last_code(record: Mapping[str, Any]) -> dict[str, str]:
    return dict((record.get("attempts") or [{}])[-1].get("code", {}))


def changes_in(code: OwnCode, folder: RunFolder) -> str | None:
    """The start of a message, if it isn't the code that the run last had."""
    changed = code.changed_since(folder.read("run.json"))
    return (
        f"{', '.join(map(str, changed))} has changed since {folder.shown} was trained, which has a copy in code/"
        if changed
        else None
    )


def _own_file(name: str) -> Path | None:
    file = getattr(sys.modules.get(name), "__file__", None)
    if not (isinstance(file, str) and file.endswith(".py")) or name.partition(".")[0] in (
        "cropmill",
        *sys.stdlib_module_names,
    ):
        return None
    return None if {"site-packages", "dist-packages"} & set(Path(file).parts) else Path(file)


def _imports(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
