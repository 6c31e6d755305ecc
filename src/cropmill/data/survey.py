"""One pass over every image of a dataset: sizes, statistics, damage and duplicates."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from xxhash import xxh3_128_digest

from cropmill.augment.random import Array
from cropmill.data.dataset import Dataset
from cropmill.data.photos import UnreadableError
from cropmill.data.pixels import image_of
from cropmill.data.split import Split
from cropmill.data.threads import in_parallel
from cropmill.progress import tracked

Place = tuple[str, int]  # a split's name, and a row of it
LEVELS = np.arange(256) / 255


@dataclass
class Survey:
    """`mean` and `std` are of the first split, with each image weighing the same. Duplicates have equal pixels."""

    sizes: Array
    mean: Array
    std: Array
    errors: dict[Place, UnreadableError] = field(default_factory=dict)
    repeats: list[list[Place]] = field(default_factory=list)  # within one split
    leaks: list[list[Place]] = field(default_factory=list)  # across splits

    @property
    def damaged(self) -> list[Place]:
        return list(self.errors)

    @property
    def unreadable(self) -> list[tuple[str, UnreadableError]]:
        return [(split, error) for (split, _), error in self.errors.items()]


def _look_at(split: Split, row: int) -> tuple[tuple[int, ...], bytes, Array] | UnreadableError:
    try:
        words = split.photos.whole(row) & 0xFFFFFF
    except UnreadableError as error:
        return error.bare()
    shares = np.array(image_of(words).histogram()[:768]).reshape(3, 256) / words.size
    return words.shape, xxh3_128_digest(np.ascontiguousarray(words).data, seed=words.shape[0]), shares


def survey(dataset: Dataset, threads: int) -> Survey:
    sizes, errors, places = [], {}, defaultdict(list)
    shares, count = np.zeros((3, 256)), 0
    for name, split in dataset.splits.items():
        rows = split.rows.tolist()
        looks = in_parallel(partial(_look_at, split), rows, 1 if split.image_size else threads)
        for row, look in zip(rows, tracked(looks, len(rows), f"Reading {name}"), strict=True):
            if isinstance(look, UnreadableError):
                errors[name, row] = look
                continue
            sizes.append(look[0])
            places[look[1]].append((name, row))
            if split is dataset.first:
                shares, count = shares + look[2], count + 1
    shares = shares[: dataset.first.channels] / max(count, 1)
    mean = shares @ LEVELS
    found = Survey(np.array(sizes), mean, np.sqrt(np.maximum(shares @ LEVELS**2 - mean**2, 0)), errors)
    for group in places.values():
        if len(group) > 1:
            (found.leaks if group[0][0] != group[-1][0] else found.repeats).append(group)
    return found
