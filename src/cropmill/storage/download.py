"""Fetching and unpacking. A file or folder gets its final name only when it is whole."""

import glob
import gzip
import hashlib
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from cropmill.console import ByteBar
from cropmill.errors import UserError
from cropmill.files import given_root, sync, without_passwords
from cropmill.storage.network import diagnosis, persistently

TIMEOUT = 30  # seconds without a byte
MAX_MEMBERS = 2_000_000
MAX_EXPANSION = 100  # an archive may unpack to this many times its size, or to SMALL_ENOUGH
SMALL_ENOUGH = 256 << 20


@dataclass(frozen=True)
class Remote:
    url: str
    checksum: str  # "md5:..." or "sha256:...", perhaps with only its first digits

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[1]


def unpacked_limit(size: int) -> int:
    return max(MAX_EXPANSION * size, SMALL_ENOUGH)


def refuse_bomb(archive: Path, unpacked: int) -> None:
    if unpacked > unpacked_limit(archive.stat().st_size):
        raise UserError(
            f"{archive} would unpack to {unpacked / 1e6:,.0f} MB or more, over {MAX_EXPANSION} times its size, "
            "which no dataset does. Delete it, and fetch it from its publisher."
        )


@contextmanager
def staging(target: Path) -> Iterator[Path]:
    """An empty folder beside `target`, for one job at a time. What a killed job left there is cleared."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            for stale in target.parent.glob(f".{glob.escape(target.name)}.part-*"):
                shutil.rmtree(stale)
            with tempfile.TemporaryDirectory(prefix=f".{target.name}.part-", dir=target.parent) as folder:
                yield Path(folder)
    except OSError as error:
        raise UserError(
            f"cannot write {target}: {error.strerror or error}. Free some space, or choose a writable place."
        ) from error


def fetch(remote: Remote, folder: Path, mirror: str | None, remedy: str = "set data.mirror") -> Path:
    """The file in `folder`, downloaded if it isn't there. A file that is there is taken as it is.

    What has arrived is kept in a hidden file, which the next try or the next run goes on from.
    """
    target, partial = folder / remote.name, folder / f".{remote.name}.partial"
    if target.exists():
        return target
    source = given_root(f"{mirror.rstrip('/')}/{remote.name}") if mirror else remote.url
    advice = f"Try again, {remedy}, or put {remote.name}, from {remote.url}, in {folder.absolute()}."
    with staging(target):
        while not target.exists():
            was_begun = partial.exists()
            _obtain(source, partial, advice)
            if _has_checksum(partial, remote.checksum):
                sync(partial)
                partial.replace(target)
                continue
            partial.unlink()
            if not was_begun:  # or else the earlier part may be at fault
                raise UserError(f"{without_passwords(str(source))} has the wrong checksum. {advice}")
    return target


def _has_checksum(path: Path, checksum: str) -> bool:
    algorithm, _, digits = checksum.partition(":")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest().startswith(digits)


def _obtain(source: Path | str, partial: Path, advice: str) -> None:
    import requests

    if isinstance(source, Path):
        if not source.is_file():
            raise UserError(f"data.mirror has no {source}. {advice}")
        shutil.copyfile(source, partial)
        return
    try:
        with partial.open("ab") as file, ByteBar(f"Downloading {source.rpartition('/')[2]}") as bar:
            persistently(lambda: _append(source, file, bar), file.tell)
    except requests.RequestException as error:  # which has the URL's password, so it isn't passed on
        reason, _ = diagnosis(error) or ("it isn't an http or https address that leads to a file", False)
        if not (size := partial.stat().st_size):
            partial.unlink()
        kept = f" The first {size / 1e6:,.1f} MB are kept for the next try." if size else ""
        raise UserError(f"cannot download {without_passwords(source)}: {reason}.{kept} {advice}") from None


def _append(url: str, file: BinaryIO, bar: ByteBar) -> None:
    """A server that knows no ranges sends the whole file again."""
    import requests

    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={file.tell()}-"} if file.tell() else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if response.status_code == requests.codes.range_not_satisfiable:  # it is all here
            return
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            file.truncate(file.seek(0))
        bar.total = file.tell() + int(response.headers.get("Content-Length", 0))
        for chunk in response.iter_content(1 << 16):
            file.write(chunk)
            bar.show(file.tell())


def fetch_folder(remote: Remote, root: Path, name: str, mirror: str | None) -> Path:
    """`root/name`, unpacked from the archive if it isn't there."""
    target = root / name
    if not _has_files(target):
        archive = fetch(remote, root, mirror)
        with staging(target) as stage:
            if not _has_files(target):
                _unpack(archive, stage)
                if not (stage / name).is_dir():
                    raise UserError(f"{archive} has no folder '{name}'. Delete it, and run again to download it.")
                (stage / name).replace(target)
    return target


def _has_files(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def _unpack(archive: Path, folder: Path) -> None:
    unpacked = 0
    try:
        with archive.open("rb") as file, tarfile.open(fileobj=file) as tar, ByteBar(f"Unpacking {archive.name}") as bar:
            bar.total = archive.stat().st_size
            for count, member in enumerate(tar):
                unpacked += member.size
                refuse_bomb(archive, unpacked)
                if count >= MAX_MEMBERS:
                    raise tarfile.TarError(f"it has more than {MAX_MEMBERS:,} entries")
                tar.extract(member, folder, filter="data")
                bar.show(file.tell())
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"cannot unpack {archive}: {error}. Delete it, and run again to download it.") from error
