"""A folder that `cropmill pack` wrote. Local files are mapped into memory, and each record is checked at first use."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from cropmill.arguments import NonNegative
from cropmill.augment.pixel_policy import PixelPolicy
from cropmill.augment.random import Array
from cropmill.config import manifest
from cropmill.data.decoding import pixels
from cropmill.data.decoding.photos import Box, Patch, Trait
from cropmill.data.decoding.stored import Record, StoredPhotos
from cropmill.data.pack import tiles
from cropmill.data.pack.tiles import Layout, Tiled
from cropmill.data.split import Split, label_matrix
from cropmill.data.splitting.copies import SIGNATURE
from cropmill.errors import UserError
from cropmill.storage.places import Place
from cropmill.storage.remote import cache_in_room
from cropmill.storage.stored import StoredFile

UNREAD = 255  # in place of the traits of a file whose header hasn't been read


class DamagedPackError(UserError):
    def __init__(self, path: object, how: str) -> None:
        super().__init__(f"{path} {how}. Copy or make the pack again.")


def pack(
    root: Path | str, split: str, place: Place | None = None, disk_cache_gb: NonNegative | None = None
) -> Split | None:
    about = manifest.read(root)
    if split not in about["splits"]:
        return None
    own, place = about["splits"][split], place or Place(root)
    files = [_file(place, root, f"{split}-{number:04}.arrow", size) for number, size in enumerate(own["files"])]
    index_file = place.file(f"{split}-index.arrow")
    cache_in_room([*filter(None, [index_file]), *files], disk_cache_gb)
    if not index_file or xxh3_64_hexdigest(stored := index_file.read(0, index_file.size)) != own["index_xxh3"]:
        raise DamagedPackError(f"{root}/{split}-index.arrow", "is damaged or missing")
    index = pa.ipc.open_file(stored).get_batch(0)
    photos = PackedPhotos(root, files, index, about["fixed"], own["index_xxh3"])
    images: Any = photos
    if own["raw_shape"]:
        images = np.frombuffer(photos.all_records(), np.uint8).reshape(len(photos), *own["raw_shape"])
    labels = index["label"].to_numpy()
    if "labels" in index.schema.names:
        lists = [[about["classes"][label] for label in own] for own in index["labels"].to_pylist()]
        labels = label_matrix(lists, about["classes"])
    return Split(images, labels, about["classes"], f"{root} ({split})")


def _file(place: Place, root: object, name: str, size: int) -> StoredFile:
    if not (file := place.file(name)):
        raise DamagedPackError(f"{root}/{name}", "is missing")
    if file.size != size:
        raise DamagedPackError(file.name, f"is cut short or damaged: it has {file.size:,} bytes, and not {size:,}")
    return file


def spans_in(file: StoredFile) -> Array:
    """(n, 2): where each record of a local file starts and stops."""
    try:
        whole = pa.py_buffer(file.view(0, file.size))
        reader, spans = pa.ipc.open_file(whole), []
        for column in (reader.get_batch(number).column(0) for number in range(reader.num_record_batches)):
            _, offsets, data = column.buffers()
            edges = np.frombuffer(offsets, np.int64, len(column) + 1) + (data.address - whole.address)
            spans.append(np.stack([edges[:-1], edges[1:]], 1))
        return np.concatenate(spans)
    except (pa.ArrowException, OSError, ValueError, IndexError, TypeError) as error:
        raise DamagedPackError(file.name, "is damaged") from error


def _places(root: object, files: Sequence[StoredFile], index: pa.RecordBatch) -> tuple[list[int], Array]:
    """Each file's count of records, and their spans. The index of format 1 doesn't have them."""
    if "file" in index.schema.names:
        return np.bincount(index["file"], minlength=len(files)).tolist(), np.column_stack(
            [index["start"], index["stop"]]
        )
    if files[0].is_remote:
        raise UserError(
            f"{root} is a pack of format 1, which is read only from a disk. Use a copy there, or bring that up to "
            "date with `cropmill pack data=pack data.root=<the copy> output=<another folder>`."
        )
    spans = list(map(spans_in, files))
    if sum(map(len, spans)) != len(index):
        raise DamagedPackError(files[0].name, "or a file beside it is damaged")
    return list(map(len, spans)), np.concatenate(spans)


class PackedPhotos(StoredPhotos):
    def __init__(
        self, root: object, files: Sequence[StoredFile], index: pa.RecordBatch, fixed: dict[str, Any], encoding: str
    ) -> None:
        counts, self._spans = _places(root, files, index)
        super().__init__(files, counts, exif=False)
        self.encoding, self._root, self._index = encoding, root, index
        self._sizes[:] = np.column_stack([index["height"], index["width"]])
        self._lengths[:] = self._spans[:, 1] - self._spans[:, 0]
        self._orientations[:] = index["orientation"]
        self._layouts = np.column_stack([index[name] for name in Layout._fields])
        self._names, self._hashes = index["name"], index["xxh3"].to_numpy()
        self._digests = index["digest"].to_numpy() if "digest" in index.schema.names else self._hashes  # format 1
        self._checked = bytearray(len(index))
        self._traits[:] = index["traits"] if "traits" in index.schema.names else UNREAD * (self._layouts[:, 0] == 0)
        self._fixed = {"exif": True} | fixed if (self._orientations != 1).any() else fixed
        if (self._sizes == self._sizes[0]).all():
            self.common_size = self.size(0)

    def name(self, index: int) -> str:
        return str(self._names[index].as_py())

    def load(self, index: int) -> Record:
        return self._verified(index, self._files[int(self._numbers[index])].view(*self._spans[index].tolist()))

    def all_records(self) -> bytes:
        wholes = [file.view(0, file.size) for file in self._files]
        places = enumerate(zip(self._numbers.tolist(), self._spans.tolist(), strict=True))
        return b"".join(self._verified(index, wholes[number][start:stop]) for index, (number, (start, stop)) in places)

    def _verified(self, index: int, record: Record) -> Record:
        if not self._checked[index]:
            if xxh3_64_intdigest(record) != int(self._hashes[index]):
                raise self._damaged(index)
            self._checked[index] = True
        return record

    def _damaged(self, index: int) -> DamagedPackError:
        return DamagedPackError(
            self._files[int(self._numbers[index])].name, f"is damaged where it holds {self.name(index)}"
        )

    def byte_count(self, index: int) -> int:
        return int(self._lengths[index])

    def stored_contents(self, signed: bool) -> tuple[Array, Array | None] | None:
        if not signed:
            return self._digests, None
        if "signature" not in self._index.schema.names:
            return None
        return self._digests, np.frombuffer(self._index["signature"].buffers()[1], SIGNATURE, len(self))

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
            raise self._damaged(index)
        # Without what fills the last tiles.
        words = patch.words[: -(-(stored[0] - patch.top) // shrink), : -(-(stored[1] - patch.left) // shrink)]
        return pixels.upright(Patch(words, patch.top, patch.left, shrink), stored, orientation)
