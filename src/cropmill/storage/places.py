"""The files that `data.root` means, on a disk or at a URL."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice, product
from pathlib import Path

from cropmill.errors import UserError
from cropmill.storage.remote import REQUESTS, Store
from cropmill.storage.stored import LocalFile, StoredFile

MOST_NAMED = 1_000_000  # files, by one pattern


class Place:
    """Nothing is contacted or listed until it is asked for, and then only once for all the splits."""

    def __init__(self, root: Path | str) -> None:
        self._root = root

    @cached_property
    def _store(self) -> Store | None:
        return None if isinstance(self._root, Path) else Store(self._root)

    @property
    def _path(self) -> str:
        return self._store.path if self._store else Path(self._root).as_posix()

    def file(self, name: str) -> StoredFile | None:
        return self._file(f"{self._path}/{name}")

    @cached_property
    def files(self) -> dict[str, StoredFile]:
        """Those under a folder, a single one, or those that a name with `*` or `{000..127}` stands for."""
        fixed = re.sub(r"/?[^/]*[*{].*", "", self._path) or "."
        if fixed == self._path or (not self._store and Path(self._path).exists()):
            file = self._file(self._path) if "." in self._path.rpartition("/")[2] else None
            return {self._path.rpartition("/")[2]: file} if file else self._under(self._path)
        names = _expanded(self._path.removeprefix(f"{fixed}/"))
        if any("*" in name for name in names):
            return {own: file for own, file in self._under(fixed).items() if any(fnmatchcase(own, n) for n in names)}
        found, pool = {}, ThreadPoolExecutor(REQUESTS)
        try:
            for name, file in zip(names, pool.map(lambda name: self._file(f"{fixed}/{name}"), names), strict=True):
                if file is None:
                    raise UserError(f"data.root is {self._root}, but there is no {name}. Correct it.")
                found[name] = file
        finally:
            pool.shutdown(cancel_futures=True)
        return found

    def _file(self, path: str) -> StoredFile | None:
        if self._store:
            return self._store.file(path)
        return LocalFile(Path(path)) if Path(path).is_file() else None

    def _under(self, folder: str) -> dict[str, StoredFile]:
        if self._store:
            return dict(self._store.files_under(folder))
        paths = (Path(own, name) for own, _, names in os.walk(folder, followlinks=True) for name in names)
        return {path.relative_to(folder).as_posix(): LocalFile(path) for path in paths if path.is_file()}


def _expanded(pattern: str) -> list[str]:
    """As a shell expands `{train,val}` and `{000..127}`."""

    def choices(inner: str) -> list[str]:
        if not (ends := re.fullmatch(r"(\d+)\.\.(\d+)", inner)):
            return inner.split(",")
        return [str(n).zfill(len(ends[1])) for n in range(int(ends[1]), int(ends[2]) + 1)[: MOST_NAMED + 1]]

    parts = [choices(part) if n % 2 else [part] for n, part in enumerate(re.split(r"\{([^{}]*)\}", pattern))]
    names = list(map("".join, islice(product(*parts), MOST_NAMED + 1)))
    if len(names) > MOST_NAMED:
        raise UserError(f"'{pattern}' stands for more files than the limit, {MOST_NAMED:,}. Correct data.root.")
    return names
