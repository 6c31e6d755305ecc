"""A Parquet file with a column of encoded images, as Hugging Face's datasets writes it."""

import json
import threading
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_128_digest

from cropmill.augment.random import Array
from cropmill.data.decoding.files import Names
from cropmill.data.labels.table import Cell, cell_of, setting
from cropmill.data.shards.pages import Chunk
from cropmill.data.shards.shard import Shard, distinct, parsing
from cropmill.errors import UserError, some
from cropmill.storage.cache import unpacked
from cropmill.storage.stored import StoredFile

SUFFIXES = (".parquet", ".parq", ".pq")
NOT_PHOTOS = ("mask", "seg", "annotation", "depth", "thumb", "label", "embedding")


class ParquetShard(Shard):
    def __init__(self, file: StoredFile, image_column: str | None, gigabytes: float | None) -> None:
        self.file, self._gigabytes = file, gigabytes
        with parsing(file, "Parquet"):
            self._reader: Any = _opened(file)
            about, schema = self._reader.metadata, self._reader.schema_arrow
            self._features = (
                json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
            )
            self._leaf = _image_leaf(file, schema, image_column)
            leaves = [about.schema.column(number) for number in range(about.num_columns)]
            place = [leaf.path for leaf in leaves].index(self._leaf)
            groups = [about.row_group(number) for number in range(about.num_row_groups)]
            chunks = [group.column(place) for group in groups if group.num_rows]
            self._firsts = list(accumulate((chunk.num_values for chunk in chunks), initial=0))
            self._chunks = [Chunk(file, chunk, leaves[place].max_definition_level) for chunk in chunks]
            self._unpacked_size = (
                0 if all(map(Chunk.can_read, chunks)) else sum(own.total_uncompressed_size for own in chunks)
            )
            self.layout = xxh3_128_digest(
                file.read(file.size - 8 - about.serialized_size, file.size) + self._leaf.encode()
            )
        self.header = [field.name for field in schema if _is_plain(field.type)]
        self._paths = next(
            (leaf.path for leaf in leaves if leaf.path == self._leaf.removesuffix("bytes") + "path"), None
        )
        self._copy: tuple[StoredFile, Array] | None = None
        self._lock = threading.Lock()

    def columns(self, titles: Sequence[str]) -> list[list[Cell]]:
        present, reader, self._reader = [title for title in titles if title in self.header], self._reader, None
        with parsing(self.file, "Parquet"):
            table = reader.read([*present, *filter(None, [self._paths])], use_threads=False)
            count = self._firsts[-1]
            paths = table.flatten()[self._paths].to_pylist() if self._paths else [None] * count
        self.names = Names(f"{row}/{path}".replace("\0", "") if path else str(row) for row, path in enumerate(paths))
        return [self._cells(title, table[title].to_pylist()) if title in present else [""] * count for title in titles]

    def classes(self, title: str) -> list[str]:
        feature = self._features.get(title, {})
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return distinct(list(map(str, feature.get("names") or ()))) if feature.get("_type") == "ClassLabel" else []

    def _cells(self, title: str, values: list[Any]) -> list[Cell]:
        if not (classes := self.classes(title)):
            return list(map(cell_of, values))
        named = dict(enumerate(classes)) | {-1: "", None: ""}
        found: list[Cell] = []
        for row, value in enumerate(values):
            try:
                found.append(
                    tuple(filter(None, map(named.__getitem__, value))) if isinstance(value, list) else named[value]
                )
            except KeyError:
                raise UserError(
                    f"{self.where(row)}: '{title}' is {value}, but the file names only {len(classes):,} classes. "
                    "Correct it."
                ) from None
        return found

    def load(self, row: int) -> bytes | None:
        with parsing(self.file, "Parquet"):
            if not self._unpacked_size:
                group = bisect_right(self._firsts, row) - 1
                return self._chunks[group].value(row - self._firsts[group])
            with self._lock:
                copy, spans = self._copy = self._copy or self._unpack()
        start, stop = spans[row].tolist()
        return None if start < 0 else copy.read(start, stop)

    def where(self, row: int) -> str:
        return f"{self.file.name}, row {row}"

    def _unpack(self) -> tuple[StoredFile, Array]:
        """For other codecs and encodings, Arrow writes out the images one after another, and then where each lies."""
        count = self._firsts[-1]

        def write(copy: BinaryIO) -> None:
            spans, known = [], dict[bytes, tuple[int, int]]()
            for batch in _opened(self.file).iter_batches(16, columns=[self._leaf], use_threads=False):
                for data in pa.table(batch).flatten()[self._leaf].to_pylist():
                    if data is not None and (key := xxh3_128_digest(data)) not in known:
                        known[key] = copy.tell(), copy.tell() + copy.write(data)
                    spans.append((-1, -1) if data is None else known[key])
            copy.write(np.array(spans, "<i8").tobytes())

        copy = unpacked(self.file, self._leaf, self._unpacked_size + 16 * count, self._gigabytes, write)
        return copy, np.frombuffer(copy.read(copy.size - 16 * count, copy.size), "<i8").reshape(count, 2)


def _opened(file: StoredFile) -> Any:
    return pq.ParquetFile(file.stream(1 << 13), buffer_size=1 << 22, pre_buffer=False)


def _is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def _is_plain(kind: pa.DataType) -> bool:
    """A number, a text or a list of them."""
    kind = getattr(kind, "value_type", kind)
    return not (pa.types.is_nested(kind) or _is_binary(kind))


def _image_leaf(file: StoredFile, schema: pa.Schema, given: str | None) -> str:
    leaves = {field.name: field.name for field in schema if _is_binary(field.type)}
    for field in (field for field in schema if pa.types.is_struct(field.type)):
        if any(own.name == "bytes" and _is_binary(own.type) for own in field.type):
            leaves[field.name] = f"{field.name}.bytes"
    if given in leaves or (len(leaves) == 1 and not given):
        return leaves[given or next(iter(leaves))]
    if not leaves:
        raise UserError(
            f"{file.name} has no column of encoded images: it has {some(schema.names, 12)}. Check data.root or, "
            "for a table of paths, save it as CSV and use data=csv."
        )
    likeliest = min(leaves, key=lambda name: any(word in name.lower() for word in NOT_PHOTOS))
    fault = f"data.image_column is '{given}', but " if given else ""
    raise UserError(
        f"{fault}{file.name} has images in {some(list(leaves), 12)}. "
        f"Choose one, as in {setting('data.image_column', likeliest)}."
    )
