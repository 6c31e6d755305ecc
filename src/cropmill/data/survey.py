"""One pass over every image of a dataset: sizes, statistics, damage and duplicates."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from xxhash import xxh3_64_intdigest

from cropmill.augment.random import Array
from cropmill.console import tracked
from cropmill.data.dataset import Dataset
from cropmill.data.decoding.photos import Patch, UnreadableError
from cropmill.data.decoding.pixels import image_of
from cropmill.data.split import Split
from cropmill.data.splitting.contents import Contents
from cropmill.data.splitting.copies import SIGNATURE, signature_from
from cropmill.data.threads import in_parallel

Place = tuple[str, int]  # a split's name, and a row of it
LEVELS = np.arange(256) / 255


@dataclass
class Survey:
    """`mean` and `std` are of the first split, with each image weighing the same."""

    sizes: Array
    mean: Array
    std: Array
    errors: dict[Place, UnreadableError] = field(default_factory=dict)
    repeats: list[list[Place]] = field(default_factory=list)  # copies, perhaps re-saved or resized, within one split
    leaks: list[list[Place]] = field(default_factory=list)  # across splits

    @property
    def damaged(self) -> list[Place]:
        return list(self.errors)

    @property
    def unreadable(self) -> list[tuple[str, UnreadableError]]:
        return [(split, error) for (split, _), error in self.errors.items()]


def _look_at(split: Split, row: int) -> tuple[Array, int, Array] | UnreadableError:
    """An image's signature, a digest of its pixels, and its histogram, from one decode."""
    try:
        words = split.photos.whole(row) & 0xFFFFFF
    except UnreadableError as error:
        return error.bare()
    shares = np.array(image_of(words).histogram()[:768]).reshape(3, 256) / words.size
    digest = xxh3_64_intdigest(np.ascontiguousarray(words).data, seed=words.shape[0])
    return signature_from(Patch(words), words.shape), digest, shares


def survey(dataset: Dataset, threads: int) -> Survey:
    total = sum(map(len, dataset.splits.values()))
    digests, signatures = np.zeros(total, np.uint64), np.zeros(total, SIGNATURE)
    errors, places = {}, list[Place]()
    shares, count = np.zeros((3, 256)), 0
    for name, split in dataset.splits.items():
        rows = split.rows.tolist()
        looks = in_parallel(partial(_look_at, split), rows, 1 if split.image_size else split.photos.readers(threads))
        for row, look in zip(rows, tracked(looks, len(rows), f"Reading {name}"), strict=True):
            if isinstance(look, UnreadableError):
                errors[name, row] = look
                continue
            signatures[len(places)], digests[len(places)] = look[:2]
            places.append((name, row))
            if split is dataset.first:
                shares, count = shares + look[2], count + 1
    groups = defaultdict(list)
    for place, number in zip(places, Contents(digests, signatures)[: len(places)].groups().tolist(), strict=True):
        groups[number].append(place)
    shares = shares[: dataset.first.channels] / max(count, 1)
    mean = shares @ LEVELS
    found = Survey(
        signatures["size"][: len(places)].astype(np.int64),
        mean,
        np.sqrt(np.maximum(shares @ LEVELS**2 - mean**2, 0)),
        errors,
    )
    for group in groups.values():
        if len(group) > 1:
            (found.leaks if group[0][0] != group[-1][0] else found.repeats).append(group)
    return found
