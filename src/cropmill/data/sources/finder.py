"""The file that a row of a list or table means."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cropmill.data.sources.listing import IMAGE_SUFFIXES
from cropmill.data.split import composed
from cropmill.errors import UserError


class Finder:
    """Finds a file as Windows and macOS would, whatever its letter case, and also without its extension."""

    def __init__(
        self, root: Path, bases: Sequence[str], listings: dict[str, dict[str, list[str]]] | None = None
    ) -> None:
        self._root = root
        self._listings = {} if listings is None else listings
        self._bases = [
            found for base in dict.fromkeys(bases) if (found := self._follow("", base, "data.root")) is not None
        ]

    def within(self, bases: Sequence[str]) -> "Finder":
        """One for other folders under the same root, which lists no folder again."""
        return Finder(self._root, bases, self._listings)

    def find(self, name: str, where: str) -> str | None:
        name = name.replace("\\", "/")
        for base in self._bases:
            path = self._follow(base, name, where)
            if path is not None and not (self._root / path).is_dir():
                return path
        return None

    def _follow(self, path: str, rest: str, where: str) -> str | None:
        if (whole := Path(rest)).is_absolute():
            if whole.exists():
                return rest
            known = next((parent for parent in whole.parents[:-1] if parent.is_dir()), None)
            if known and (match := self._follow(str(known), whole.relative_to(known).as_posix(), where)):
                return match
        for part in rest.split("/"):
            if part in ("", "."):
                continue
            found = [part] if part == ".." else self._listing(path).get(composed(part).casefold(), [])
            if len(found) > 1:
                found = [name for name in found if composed(name) == composed(part)] or found
            if len(found) > 1:
                raise UserError(f"{where}: '{rest}' could be '{found[0]}' or '{found[1]}'. Write its name in full.")
            if not found:
                return None
            path = f"{path}/{found[0]}" if path else found[0]
        return path

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            for name in sorted(os.listdir(self._root / folder)) if (self._root / folder).is_dir() else ():  # noqa: PTH208
                key = composed(name).casefold()
                listing[key].append(name)
                if key.endswith(IMAGE_SUFFIXES):
                    listing[key.rpartition(".")[0]].append(name)
        return self._listings[folder]
