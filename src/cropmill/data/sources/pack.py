"""A folder that `cropmill pack` wrote. Its files are mapped into memory, and each record is checked at first use."""

import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from cropmill.augment.pixel_policy import PixelPolicy
from cropmill.augment.random import Array
from cropmill.config import manifest
from cropmill.data.decoding import pixels
from cropmill.data.decoding.encoded import EncodedPhotos
from cropmill.data.decoding.photos import Box, Patch, Trait
from cropmill.data.pack import tiles
from cropmill.data.pack.tiles import Layout, Tiled
from cropmill.data.split import Split
from cropmill.errors import UserError

UNREAD = 255  # in place of the traits of a file whose header hasn't been read


class DamagedPackError(UserError):
    def __init__(self, path: Path, how: str) -> None:
        super().__init__(f"{path} {how}. Copy or make the pack again.")


def pack(root: Path, split: str) -> Split | None:
    about = manifest.read(root)
    if split not in about["splits"]:
        return None
    own, index_file = about["splits"][split], root / f"{split}-index.arrow"
    if not index_file.is_file() or xxh3_64_hexdigest(stored := index_file.read_bytes()) != own["index_xxh3"]:
        raise DamagedPackError(index_file, "is damaged or missing")
    index = pa.ipc.open_file(stored).get_batch(0)
    files = {root / f"{split}-{number:04}.arrow": size for number, size in enumerate(own["files"])}
    photos = PackedPhotos(files, index, about["fixed"], own["index_xxh3"])
    images: Any = photos
    if own["raw_shape"]:
        joined = b"".join(photos.record(row) for row in range(len(photos)))
        images = np.frombuffer(joined, np.uint8).reshape(len(photos), *own["raw_shape"])
    return Split(images, index["label"].to_numpy(), about["classes"], f"{root} ({split})")


def _batches(path: Path, size: int) -> list[tuple[Path, Array, memoryview]]:
    """Each batch's offsets and bytes, which stay in the file until they are touched."""
    if not path.is_file():
        raise DamagedPackError(path, "is missing")
    if path.stat().st_size != size:
        raise DamagedPackError(path, f"is cut short or damaged: it has {path.stat().st_size:,} bytes, and not {size:,}")
    try:
        reader = pa.ipc.open_file(pa.memory_map(str(path)))
        columns = [reader.get_batch(number).column(0) for number in range(reader.num_record_batches)]
        return [
            (path, np.frombuffer(c.buffers()[1], np.int64, len(c) + 1), memoryview(c.buffers()[2]).cast("B"))
            for c in columns
        ]
    except (pa.ArrowException, OSError, ValueError, IndexError, TypeError) as error:
        raise DamagedPackError(path, "is damaged") from error


class PackedPhotos(EncodedPhotos):
    def __init__(self, files: dict[Path, int], index: pa.RecordBatch, fixed: dict[str, Any], encoding: str) -> None:
        super().__init__(len(index), exif=False)
        self.encoding, self._root = encoding, next(iter(files)).parent
        self._batches = [batch for path, size in files.items() for batch in _batches(path, size)]
        counts = [len(offsets) - 1 for _, offsets, _ in self._batches]
        if sum(counts) != len(index):
            raise DamagedPackError(next(iter(files)), "or a file beside it is damaged")
        spans = np.concatenate([np.stack([offsets[:-1], offsets[1:]], 1) for _, offsets, _ in self._batches])
        self._places = np.column_stack([np.repeat(np.arange(len(counts)), counts), spans])
        self._sizes[:] = np.column_stack([index["height"], index["width"]])
        self._lengths[:] = spans[:, 1] - spans[:, 0]
        self._orientations[:] = index["orientation"]
        self._layouts = np.column_stack([index[name] for name in Layout._fields])
        self._names, self._hashes = index["name"], index["xxh3"].to_numpy()
        self._digests = index["digest"].to_numpy() if "digest" in index.schema.names else self._hashes  # format 1
        self._checked = bytearray(len(index))
        self._traits[self._layouts[:, 0] == 0] = UNREAD
        self._fixed = {"exif": True} | fixed if (self._orientations != 1).any() else fixed
        if (self._sizes == self._sizes[0]).all():
            self.common_size = self.size(0)

    def name(self, index: int) -> str:
        return str(self._names[index].as_py())

    def record(self, index: int) -> memoryview:
        batch, start, stop = self._places[index].tolist()
        path, _, data = self._batches[batch]
        record = data[start:stop]
        if not self._checked[index]:
            if xxh3_64_intdigest(record) != int(self._hashes[index]):
                raise DamagedPackError(path, f"is damaged where it holds {self.name(index)}")
            self._checked[index] = True
        return record

    def open(self, index: int) -> BinaryIO:
        return io.BytesIO(self.record(index))

    def byte_count(self, index: int) -> int:
        return int(self._places[index, 2] - self._places[index, 1])

    def holds_files(self, index: int) -> bool:
        return not self._layouts[index, 0]

    def check(self, index: int) -> None:
        self.record(index)

    def digest(self, index: int) -> int:
        """That of the image that was packed."""
        return int(self._digests[index])

    def stamp(self, index: int) -> int:
        return int(self._hashes[index]) ^ int(self._digests[index]) >> 1

    def traits(self, index: int) -> int:
        if self._traits[index] == UNREAD:
            _, orientation, traits = self._read_header(self.open(index))
            if orientation != 1:  # a TIFF's, which is applied whatever the policy
                self._orientations[index] = orientation
            self._traits[index] = traits & ~Trait.TURNED
        return int(self._traits[index])

    def orientation(self, index: int) -> int:
        self.traits(index)
        return int(self._orientations[index])

    def adopt(self, policy: PixelPolicy) -> None:
        for key, value in self._fixed.items():
            wanted = getattr(policy, key)
            if wanted is not None and wanted != (tuple(value) if isinstance(value, list) else value):
                shown = json.dumps(wanted, separators=(",", ":"))
                raise UserError(
                    f"{self._root} was packed with data.{key}={json.dumps(value)}, which can't be undone, and this "
                    f"needs {shown}. Use the original images, or pack them again with 'data.{key}={shown}'."
                )
        self.policy = replace(policy, exif=False)  # the index has each image's orientation

    def fixed_by(self, traits: int, is_converted: bool) -> dict[str, object]:
        return super().fixed_by(traits, is_converted) | self._fixed

    def read(self, index: int, box: Box, shrink: int = 1) -> Patch:
        orientation, layout = int(self._orientations[index]), Layout._make(self._layouts[index].tolist())
        if not layout.tile_height:
            return super().read(index, box, shrink)
        record, stored = self.record(index), pixels.turned(self.size(index), orientation)
        rows, columns = -(-stored[0] // layout.tile_height), -(-stored[1] // layout.tile_width)
        lengths = np.ndarray((rows, columns), "<u2", record, len(record) - 2 * rows * columns)
        patch = tiles.decode(Tiled(record, lengths, layout), pixels.stored_box(box, stored, orientation), shrink)
        if patch is None:
            raise DamagedPackError(
                self._batches[self._places[index, 0]][0], f"is damaged where it holds {self.name(index)}"
            )
        # Without what fills the last tiles.
        words = patch.words[: -(-(stored[0] - patch.top) // shrink), : -(-(stored[1] - patch.left) // shrink)]
        return pixels.upright(Patch(words, patch.top, patch.left, shrink), stored, orientation)
