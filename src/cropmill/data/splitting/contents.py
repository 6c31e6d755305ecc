"""Knowing images by their content, whatever they are called and wherever they lie."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from cropmill.augment.random import Array
from cropmill.console import tracked
from cropmill.data.decoding.encoded import EncodedPhotos
from cropmill.data.split import Split
from cropmill.data.splitting.copies import SIGNATURE, copy_pairs, signature_of
from cropmill.data.threads import in_parallel
from cropmill.errors import UserError
from cropmill.files import atomically
from cropmill.storage.cache import cache_path, trim

CACHE_BYTES = 4 << 30


@dataclass(frozen=True)
class Contents:
    """Digests find identical images. Signatures, where there are any, also find re-saved and resized copies."""

    digests: Array
    signatures: Array | None = None  # an image that has none has the size 0

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, chosen: Array | slice) -> "Contents":
        return Contents(self.digests[chosen], None if self.signatures is None else self.signatures[chosen])

    @classmethod
    def joined(cls, parts: Sequence["Contents"]) -> "Contents":
        digests = np.concatenate([part.digests for part in parts])
        if all(part.signatures is None for part in parts):
            return cls(digests)
        each = [np.zeros(len(part), SIGNATURE) if part.signatures is None else part.signatures for part in parts]
        return cls(digests, np.concatenate(each))

    def groups(self) -> Array:
        """A number for each image, which copies share."""
        distinct, numbers = np.unique(self.digests, return_inverse=True)
        if self.signatures is None:
            return numbers
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        signed = np.flatnonzero(self.signatures["size"][:, 0])
        kinds, firsts = np.unique(numbers[signed], return_index=True)
        pairs = kinds[copy_pairs(self.signatures[signed[firsts]])]
        links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(distinct),) * 2)
        return connected_components(links, directed=False)[1][numbers]


def contents_of(split: Split, threads: int, signed: bool) -> Contents:
    """Of the images in use. A file is read once, and then known by its stamp until it changes."""
    photos, rows = split.photos, split.rows.tolist()
    if stored := photos.stored_contents(signed):
        return Contents(*stored)[split.rows]
    stamps = np.fromiter(map(photos.stamp, rows), np.uint64, len(rows))
    if not (rows and (signed or isinstance(photos, EncodedPhotos))):
        return Contents(stamps)
    kind = np.dtype([("stamp", "<u8"), ("digest", "<u8"), *([("signature", SIGNATURE)] * signed)])
    whence: object = stamps[0]
    if isinstance(photos, EncodedPhotos):
        whence = Path(split.origin).absolute(), Path(photos.name(0)).parent, photos.policy
    path = cache_path("contents", (whence, kind)).with_suffix(".npz")
    known = _read_cache(path, kind)
    places = np.searchsorted(known["stamp"], stamps)
    is_known = places < len(known)
    is_known[is_known] = known["stamp"][places[is_known]] == stamps[is_known]
    entries = np.zeros(len(rows), kind)
    entries[is_known] = known[places[is_known]]

    def read(place: int) -> tuple:
        return stamps[place], photos.digest(rows[place]), *([signature_of(photos, rows[place])] if signed else [])

    if new := np.flatnonzero(~is_known).tolist():
        found = tracked(in_parallel(read, new, photos.readers(threads)), len(new), f"Fingerprinting {split.origin}")
        for place, entry in zip(new, found, strict=True):
            entries[place] = entry
        others = known[~np.isin(known["stamp"], stamps)][: 10 * len(rows)]  # such as those of classes left out
        _write_cache(path, np.concatenate([entries, others]))
    return Contents(entries["digest"].copy(), entries["signature"] if signed else None)


def _read_cache(path: Path, kind: np.dtype) -> Array:
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as stored:  # it has a checksum
        return stored["entries"]
    return np.zeros(0, kind)


def _write_cache(path: Path, entries: Array) -> None:
    """Without a writable cache, the files are only read again."""
    with suppress(OSError, UserError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)  # it holds thumbnails
        with atomically(path) as temporary, temporary.open("wb") as file:
            np.savez(file, entries=entries[entries["stamp"].argsort()])
        trim(path, CACHE_BYTES)
