"""Fetching and unpacking. A file or folder gets its final name only when it is whole."""

import glob
import gzip
import logging
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from cropmill.console import ByteBar
from cropmill.errors import UserError
from cropmill.files import without_passwords

TIMEOUT = 30  # seconds without a byte
MAX_MEMBERS = 2_000_000
MAX_EXPANSION = 100  # an archive may unpack to this many times its size, or to SMALL_ENOUGH
SMALL_ENOUGH = 256 << 20


@dataclass(frozen=True)
class Remote:
    url: str
    checksum: str  # "md5:..." or "sha256:..."

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[1]


def unpacked_limit(archive: Path) -> int:
    return max(MAX_EXPANSION * archive.stat().st_size, SMALL_ENOUGH)


def refuse_bomb(archive: Path, unpacked: int) -> None:
    if unpacked > unpacked_limit(archive):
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


def fetch(remote: Remote, folder: Path, mirror: str | None) -> Path:
    """The file in `folder`, downloaded if it isn't there. A file that is there is taken as it is."""
    target = folder / remote.name
    if not target.exists():
        with staging(target) as stage:
            if not target.exists():
                url = f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url
                _download(url, remote, stage, target)
    return target


def _download(url: str, remote: Remote, stage: Path, target: Path) -> None:
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.WARNING)
    shown = without_passwords(url)  # the libraries' errors have it whole, so they aren't passed on
    by_hand = f"put {remote.name}, from {remote.url}, in {target.parent.absolute()}"
    try:
        with ByteBar(f"Downloading {remote.name}") as bar:
            downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 18, timeout=TIMEOUT)
            file = Path(pooch.retrieve(url, remote.checksum, remote.name, stage, downloader=downloader))
    except requests.RequestException as error:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            reason = f"the server answered {error.response.status_code}"
        elif isinstance(error, requests.exceptions.ChunkedEncodingError):
            reason = "it was cut off"
        else:
            reason = "it timed out" if "timed out" in str(error) else "there is no connection"
        raise UserError(f"cannot download {shown}: {reason}. Try again, set data.mirror, or {by_hand}.") from None
    except ValueError:
        raise UserError(
            f"the download of {shown} has the wrong checksum. Try again, change data.mirror, or {by_hand}."
        ) from None
    file.replace(target)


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
