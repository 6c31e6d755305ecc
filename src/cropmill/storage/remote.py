"""Files at any URL that fsspec can read. Each is held to the version that it had when it was listed."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cropmill.errors import UserError
from cropmill.storage.blocks import POLL, Blocks
from cropmill.storage.cache import cache_path, reserve
from cropmill.storage.network import diagnosis, persistently
from cropmill.storage.stored import ChangedError, StoredFile

Bytes = bytes | memoryview
REQUESTS = 32  # at a time, for single images
FILLERS = 4  # threads that fetch whole files in the background
FAST, SOON, WARMING_UP = 50e6, 3.0, 0.5  # bytes a second, and seconds
# What the file systems call a file's version, the surest first.
VERSION_KEYS = "ETag", "etag", "generation", "blob_id", "Content-MD5", "mtime", "LastModified", "modify", "created"
# Every rank reads all the time, so s3fs needs more than its 10 connections.
OPTIONS = {"s3": {"config_kwargs": {"max_pool_connections": REQUESTS + FILLERS}}}
HOW_TO_LOG_IN = {"s3": "Check data.root, the AWS_* variables, and for a public bucket FSSPEC_S3_ANON=true."}


def _version(info: Mapping[str, Any]) -> str:
    return str(next((info[key] for key in VERSION_KEYS if info.get(key)), ""))


def _mark_of(url: str) -> Path:
    return cache_path("read_before", url)


def was_read_before(url: str) -> bool:
    """Whether this user has named the URL to cropmill before, so that a stored file may too."""
    return _mark_of(url).exists()


class Store:
    """The file system that a URL lies in. Keys and endpoints come from its own variables and files."""

    def __init__(self, url: str) -> None:
        import fsspec

        self.url, self._scheme = url, url.partition("://")[0]
        own = OPTIONS.get(self._scheme, {})
        theirs = fsspec.config.conf.get(self._scheme, {})
        options = {key: value | theirs.get(key, {}) for key, value in own.items()}
        try:
            self.system, self.path = self.call(lambda: fsspec.url_to_fs(url, skip_instance_cache=True, **options), url)
        except (ImportError, ValueError) as error:
            advice = "Run `pip install s3fs`" if self._scheme == "s3" else "Check data.root"
            raise UserError(f"cannot read {url}: {str(error).rstrip('.')}. {advice}.") from None
        self._unfilled: deque[RemoteFile] = deque()
        self._fillers = threading.Semaphore(FILLERS)
        self._wanted, self._began, self.fetched = 0, 0.0, 0  # bytes to fill, since when, and bytes fetched since
        with suppress(OSError):
            _mark_of(url).parent.mkdir(0o700, parents=True, exist_ok=True)
            _mark_of(url).touch()

    def call[T](self, request: Callable[[], T], name: str) -> T:
        """With retries. A missing file raises FileNotFoundError, and any other fault of the store one line."""
        try:
            return persistently(request)
        except Exception as error:
            found = diagnosis(error)
            reason = found[0] if found else " ".join(str(error).split()).rstrip(".") or type(error).__name__
            is_missing = isinstance(error, FileNotFoundError) and (not found or reason.endswith("404"))
            if is_missing or isinstance(error, UserError | ImportError):
                raise
            if reason.endswith("412") or type(error).__name__ == "FileExpired":
                raise ChangedError(name) from None
            advice = HOW_TO_LOG_IN.get(self._scheme, "Check data.root, and your access to it.")
            raise UserError(f"cannot read {name}: {reason}. {advice}") from None

    def file(self, path: str) -> "RemoteFile | None":
        with suppress(FileNotFoundError):
            info = self.call(lambda: self.system.info(path), self.url_of(path))
            return RemoteFile(self, path, info) if info["type"] == "file" else None
        return None

    def files_under(self, path: str) -> dict[str, "RemoteFile"]:
        """By their paths from there."""
        found = {}
        with suppress(FileNotFoundError):
            found = self.call(lambda: self.system.find(path, detail=True), self.url)
        under = {own.removeprefix(path.rstrip("/")).lstrip("/"): own for own in found}
        return {name: RemoteFile(self, own, found[own]) for name, own in under.items()}

    def url_of(self, path: str) -> str:
        return str(self.system.unstrip_protocol(path))

    def fill(self, file: "RemoteFile") -> None:
        if self.fetched >= self._wanted:
            self._wanted, self._began, self.fetched = 0, time.monotonic(), 0
        self._wanted += file.size
        for _ in range(min(file.size // (1 << 24) + 1, FILLERS)):  # several may share a large file
            self._unfilled.append(file)
            if self._fillers.acquire(blocking=False):
                threading.Thread(target=self._fill_all, name="cropmill-fill", daemon=True).start()

    def is_filled_soon(self) -> bool:
        """A small request costs as much processor time as a large one, so on a fast link, waiting is quicker."""
        elapsed = time.monotonic() - self._began
        rate = self.fetched / max(elapsed, 1e-3)
        return elapsed < WARMING_UP or (rate > FAST and 0 < self._wanted - self.fetched < SOON * rate)

    def _fill_all(self) -> None:
        with suppress(IndexError, UserError, OSError):  # whoever needs those bytes meets the fault again
            while True:
                self._unfilled.popleft().fill()
        self._fillers.release()


class RemoteFile(StoredFile):
    is_remote, is_at_hand = True, False

    def __init__(self, store: Store, path: str, info: Mapping[str, Any]) -> None:
        self.name, self._store, self._path = store.url_of(path), store, path
        self.size, self._stated = info.get("size") or 0, _version(info)
        self.version = self._stated or uuid.uuid4().hex  # if the server states none, nothing cached earlier is trusted
        self._blocks: Blocks | None = None
        self._handles: deque[Any] = deque()  # open, and not in use by any thread

    def cache_in(self, folder: Path) -> None:
        with suppress(OSError):
            self._blocks = Blocks(folder, self.size, self._fetch)
            self.is_at_hand = self._blocks.is_whole
            if not self.is_at_hand:
                self._store.fill(self)

    def fill(self) -> None:
        if blocks := self._blocks:
            blocks.fill()
            self.is_at_hand = True  # or about to be

    def read(self, start: int, stop: int) -> bytes:
        return bytes(self._through_cache(start, min(stop, self.size), Blocks.read))

    def view(self, start: int, stop: int) -> memoryview:
        return memoryview(self._through_cache(start, stop, lambda blocks, *_: blocks.mapped[start:stop]))

    def _through_cache(self, start: int, stop: int, take: Callable[[Blocks, int, int], Bytes]) -> Bytes:
        if start >= stop:
            return b""
        if blocks := self._blocks:
            while not blocks.has(start, stop) and not self.is_at_hand and self._store.is_filled_soon():
                time.sleep(POLL)
            try:
                blocks.obtain(start, stop)
                return take(blocks, start, stop)
            except OSError:  # the disk is full, or the cache was cleared
                self._blocks, self.is_at_hand = None, False
        return self._fetch(start, stop)

    def _fetch(self, start: int, stop: int) -> bytes:
        try:
            return self._store.call(lambda: self._request(start, stop), self.name)
        except FileNotFoundError:
            raise ChangedError(self.name) from None

    def _request(self, start: int, stop: int) -> bytes:
        system = self._store.system
        try:
            handle = self._handles.pop()
        except IndexError:
            handle = system.open(self._path, "rb", cache_type="none")
        handle.seek(start)
        data: bytes = handle.read(stop - start)
        if "IfMatch" in getattr(handle, "read_kw", ()):  # s3fs has the server refuse any other version than it opened
            info = handle.details
            self._handles.append(handle)
        else:
            handle.close()
            system.invalidate_cache()
            info = system.info(self._path)
        if (_version(info), info["size"]) != (self._stated, self.size):
            raise ChangedError(self.name)
        if len(data) != stop - start:
            raise ConnectionResetError
        self._store.fetched += len(data)
        return data


def cache_in_room(files: Sequence[StoredFile], gigabytes: float | None) -> None:
    """Give those of the files that are remote, and fit, a place in the disk cache, and begin to fill it."""
    remote = {(file.name, file.version): file for file in files if isinstance(file, RemoteFile) and file.size}
    for key, folder in reserve({key: file.size for key, file in remote.items()}, gigabytes).items() if remote else ():
        remote[key].cache_in(folder)  # type: ignore[index]
