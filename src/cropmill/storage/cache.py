"""The disk cache's room, which all of a user's processes share. An entry is a folder that stands for one file."""

import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from xxhash import xxh3_128_hexdigest

from cropmill.errors import UserError
from cropmill.files import atomically
from cropmill.storage.stored import LocalFile, StoredFile

DEFAULT_LIMIT = 200e9  # bytes, or half of the free space if that is less


def cache_path(kind: str, key: object) -> Path:
    return user_cache_path("cropmill") / kind / xxh3_128_hexdigest(ascii(key).encode())


@cache
def _own_lock(root: Path, pid: int) -> FileLock:
    """Held until the process ends, however it does. Others tell by it that the process's entries are in use."""
    lock = FileLock(root / f"{uuid.uuid4().hex}.user", thread_local=False)
    lock.acquire()
    return lock


def _living_users(root: Path) -> set[str]:
    living = set()
    for path in root.glob("*.user"):
        try:
            with FileLock(path, timeout=0):
                pass
            path.unlink(missing_ok=True)
        except Timeout:
            living.add(path.name)
    return living


def reserve(sizes: Mapping[object, int], gigabytes: float | None) -> dict[object, Path]:
    """A folder for as many of these keys as fit, at the cost of the entries that have lain unused the longest.

    An entry in use is never dropped for another: in a shuffled epoch each is as likely to be read next.
    """
    root = user_cache_path("cropmill") / "data"
    with suppress(OSError, NotImplementedError):  # with no folder or no locks, there is no cache
        root.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(root / "lock"):
            wanted = {root / f"{cache_path('data', key).name}-{size}": key for key, size in sizes.items()}
            return {wanted[folder]: folder for folder in _admitted(root, list(wanted), gigabytes)}
    return {}


def _size_of(folder: Path) -> int:
    return int(folder.name.rpartition("-")[2])


def _admitted(root: Path, wanted: list[Path], gigabytes: float | None) -> list[Path]:
    user, living = Path(_own_lock(root, os.getpid()).lock_file).name, _living_users(root)
    present = dict.fromkeys(sorted(root.glob("*-*"), key=lambda folder: -folder.stat().st_mtime_ns))
    in_use = {folder for folder in present if living.intersection(os.listdir(folder))}  # noqa: PTH208
    room = min(DEFAULT_LIMIT, (shutil.disk_usage(root).free + sum(map(_size_of, present))) / 2)
    room = (room if gigabytes is None else gigabytes * 1e9) - sum(map(_size_of, in_use))
    kept = set(in_use)
    for folder in (*sorted(wanted, key=lambda own: own not in present), *present):
        if folder not in kept and _size_of(folder) <= room:
            kept.add(folder)
            room -= _size_of(folder)
    for folder in present.keys() - kept:
        shutil.rmtree(folder, ignore_errors=True)
    admitted = [folder for folder in wanted if folder in kept]
    for folder in admitted:
        folder.mkdir(exist_ok=True)
        for mark in folder.glob("*.user"):
            if mark.name not in living:
                mark.unlink()
        (folder / user).touch()
    return admitted


def trim(newest: Path, limit: int) -> None:
    """Keep the files beside this one within `limit` bytes, by deleting the oldest."""
    for path in sorted(newest.parent.glob(f"*{newest.suffix}"), key=lambda own: -own.stat().st_mtime_ns):
        limit -= path.stat().st_size
        if limit < 0 and path != newest:
            path.unlink()


def unpacked(
    file: StoredFile, part: str, size: int, gigabytes: float | None, write: Callable[[BinaryIO], None]
) -> LocalFile:
    """A copy of what can't be read in pieces where it is. It takes about `size` bytes, and is written only once."""
    key = file.name, file.version, part
    if not (folder := reserve({key: size}, gigabytes).get(key)):
        raise UserError(
            f"{file.name} is compressed in a way that can't be read in pieces, and the disk cache has no room left to "
            f"unpack it. Raise data.disk_cache_gb, and see that {user_cache_path('cropmill')} has that much space."
        )
    with FileLock(folder / "lock"):
        if not (folder / "data").exists():
            with atomically(folder / "data") as temporary, temporary.open("wb") as copy:
                write(copy)
    return LocalFile(folder / "data")
