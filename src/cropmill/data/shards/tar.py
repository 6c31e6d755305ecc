"""A WebDataset shard: a tar file in which the members of a sample share their name up to its first dot."""

import gzip
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock
from xxhash import xxh3_128

from cropmill.data.decoding.files import Names
from cropmill.data.labels.table import Cell, cell_of, setting
from cropmill.data.shards.shard import Shard, distinct, parsing
from cropmill.data.shards.tar_headers import members
from cropmill.data.sources.listing import IMAGE_SUFFIXES, is_hidden
from cropmill.errors import UserError
from cropmill.storage.cache import cache_path, trim, unpacked
from cropmill.storage.download import MAX_EXPANSION, unpacked_limit
from cropmill.storage.stored import StoredFile

SUFFIXES = (".tar", ".tar.gz", ".tgz")
MEMBER = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)")
LONGEST_FIELD = 1 << 16  # bytes of a member that may hold a label
LONGEST_VALUE = 4096  # characters
MOST_MEMBERS = 10_000_000
INDEX_BYTES = 4 << 30
Index = dict[str, Any]  # "keys", then by extension or field and by row: "images" (offset, length) and "fields"


class TarShard(Shard):
    def __init__(
        self, file: StoredFile, image_column: str | None, classes: Sequence[str], gigabytes: float | None
    ) -> None:
        """`classes` names the numbers in the .cls members, if there is such a list."""
        with parsing(file, "a tar file"):
            self.file, self._data = file, _without_gzip(file, gigabytes)
            index = _cached_index(file, self._data)
        self.names, self._fields, self._classes = Names(index["keys"]), index["fields"], distinct(classes)
        self.header = list(self._fields)
        self.usual_label = "cls" if "cls" in self._fields else None
        self._spans = np.full((len(self.names), 2), -1)
        extension = _image_extension(file, index, image_column)
        for row, *span in (span for own in extension for span in index["images"][own]):
            self._spans[row] = span
        self.layout = f"{index['digest']}{extension}".encode()

    def columns(self, titles: Sequence[str]) -> list[list[Cell]]:
        fields, self._fields = self._fields, {}
        found: list[list[Cell]] = [[""] * len(self.names) for _ in titles]
        for title, column in zip(titles, found, strict=True):
            named = dict(zip(map(str, range(len(self._classes))), self.classes(title), strict=False))
            for row, value in fields.get(title, ()):
                value = str(value) if named else value
                if named and value not in named and value not in ("-1", ""):
                    raise UserError(
                        f"{self.where(row)}: classnames.txt has no line for the class '{value}'. Correct it."
                    )
                column[row] = named.get(value, "") if named else cell_of(value)
        return found

    def classes(self, title: str) -> list[str]:
        return self._classes if title == "cls" else []

    def load(self, row: int) -> bytes | None:
        start, length = self._spans[row].tolist()
        return None if start < 0 else self._data.read(start, start + length)

    def where(self, row: int) -> str:
        return f"{self.file.name}, sample {self.names[row]}"


def _image_extension(file: StoredFile, index: Index, given: str | None) -> list[str]:
    """The one that was named, or else all, if no sample has two images."""
    images = index["images"]
    shown = ", ".join([*images, *index["fields"]][:12])
    if given and (given := given.lower().lstrip(".")) not in images:
        raise UserError(
            f"data.image_column is '{given}', but {file.name} has no such images. Its samples have {shown}."
        )
    if not images and index["keys"]:
        raise UserError(f"{file.name} holds no images: its samples have {shown}. Check data.root.")
    counts = Counter(row for spans in images.values() for row, *_ in spans)
    if not given and counts and max(counts.values()) > 1:
        likeliest = min(images, key=lambda own: ("." in own, own == "png"))
        raise UserError(
            f"the samples in {file.name} have several images: {', '.join(images)}. "
            f"Choose one, as in {setting('data.image_column', likeliest)}."
        )
    return [given] if given else list(images)


def _without_gzip(file: StoredFile, gigabytes: float | None) -> StoredFile:
    if file.name.lower().endswith(".tar"):
        return file
    limit = unpacked_limit(file.size)
    stated = int.from_bytes(file.read(max(file.size - 4, 0), file.size), "little")  # modulo 4 GiB

    def write(copy: BinaryIO) -> None:
        with gzip.open(file.stream(1 << 23)) as source:
            while chunk := source.read(1 << 20):
                if copy.write(chunk) and copy.tell() > limit:
                    raise UserError(
                        f"{file.name} unpacks to over {MAX_EXPANSION} times its size, which no dataset does."
                    )

    return unpacked(file, "", min(max(stated, file.size), limit), gigabytes, write)


def _cached_index(file: StoredFile, data: StoredFile) -> Index:
    """A shard is scanned once, by the first process that needs it."""
    path = cache_path("shards", (file.name, file.version)).with_suffix(".json")
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError, ValueError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
            return dict(json.loads(path.read_bytes()))
        index = _scanned(data)
        with suppress(OSError):  # with no wait for the disk, which the download keeps busy: half of it isn't JSON
            path.write_text(json.dumps(index))
            trim(path, INDEX_BYTES)
        return index


def _scanned(file: StoredFile) -> Index:
    """From header to header. A remote shard is fetched meanwhile, so a fast link spares most of those steps."""
    rows: dict[str, int] = {}
    index: Index = {"images": {}, "fields": {}}
    seen, digest, stream = set(), xxh3_128(), file.stream(1 << 13)
    for count, member in enumerate(members(stream)):
        if count >= MOST_MEMBERS:
            raise UserError(f"{file.name} has more members than the limit, {MOST_MEMBERS:,}. Split it.")
        parts = MEMBER.fullmatch(member.name.removeprefix("./"))
        if not parts or any(map(is_hidden, parts[0].split("/"))):
            continue
        row, extension = rows.setdefault(parts[1], len(rows)), parts[2].lower()
        if (row, extension) in seen:
            raise UserError(f"{file.name} has two members named {member.name}. Give each sample a key of its own.")
        seen.add((row, extension))
        digest.update(ascii(tuple(member)).encode())
        if f".{extension}".endswith(IMAGE_SUFFIXES):
            index["images"].setdefault(extension, []).append((row, member.start, member.size))
        elif member.size <= LONGEST_FIELD:
            stream.seek(member.start)
            for name, value in _fields(extension, stream.read(member.size), f"{file.name}/{member.name}"):
                index["fields"].setdefault(name, []).append((row, value))
    return index | {"keys": list(rows), "digest": digest.hexdigest()}


def _fields(extension: str, data: bytes, name: str) -> Iterator[tuple[str, object]]:
    """A member's text, or each plain value and list in its JSON. Pickles and arrays are never opened."""
    if extension.endswith("json"):
        try:
            value = json.loads(data)
        except ValueError:
            raise UserError(f"{name} isn't JSON. Correct it.") from None
        items = value.items() if isinstance(value, dict) else [(extension, value)]
        yield from ((key, own) for key, own in items if not isinstance(own, dict) and len(str(own)) <= LONGEST_VALUE)
    elif len(data) <= LONGEST_VALUE:
        with suppress(UnicodeError):
            yield extension, data.decode("utf-8-sig").strip()
