"""Seeded, stratified choices of images."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cropmill.augment.random import Array, keys_of, mix
from cropmill.data.photos import Photos
from cropmill.data.split import Split


def shuffled_by_class(split: Split, key: Array) -> list[Array]:
    """Each class's rows, in an order that `key` decides."""
    rows = split.rows[mix(key, split.rows).argsort()]
    rows = rows[split.labels[rows].argsort(kind="stable")]
    return np.split(rows, split.class_counts.cumsum()[:-1])


def _quotas(counts: Array, fraction: float, most: Array) -> Array:
    """`fraction` of the total, shared among the classes by largest remainder, and at most `most` from each."""
    exact = counts * fraction
    quotas = np.minimum(np.floor(exact + 1e-9).astype(np.int64), most)
    with_room = np.flatnonzero(quotas < most)
    left = max(round(exact.sum()), 1) - quotas.sum()
    quotas[with_room[np.argsort((quotas - exact)[with_room], kind="stable")[:left]]] += 1
    return quotas


def stratified_share(split: Split, fraction: float, seed: int) -> Split:
    """About `fraction` of each class, and at least one image of each."""
    counts = split.class_counts
    quotas = np.maximum(_quotas(counts, fraction, counts), 1)
    by_class = shuffled_by_class(split, keys_of(2, seed))
    return split.only(np.sort(np.concatenate([rows[:quota] for rows, quota in zip(by_class, quotas, strict=True)])))


class _Twins:
    """Finds the files that are byte-identical to a given one, and reads only those that could be."""

    def __init__(self, photos: Photos, rows: Sequence[int]) -> None:
        self._photos, self._rows = photos, rows
        self._groups: dict[tuple[object, ...], dict[object, list[int]]] = {}

    def of(self, row: int) -> Sequence[int]:
        group: Sequence[int] = self._rows
        path: tuple[object, ...] = ()
        while len(group) > 1 and len(path) < 3:
            if path not in self._groups:
                self._groups[path] = defaultdict(list)
                for member in group:
                    self._groups[path][self._photos.identity(member, len(path))].append(member)
            identity = self._photos.identity(row, len(path))
            group, path = self._groups[path][identity], (*path, identity)
        return group


def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """The rest, and about `fraction` of each class. Identical files stay together, and each class keeps an image."""
    counts = split.class_counts
    quotas = _quotas(counts, fraction, np.maximum(counts - 1, 0))
    by_class = shuffled_by_class(split, keys_of(3, seed))
    held = np.zeros(len(split.labels), bool)
    if isinstance(split.images, Photos):
        twins, taken = _Twins(split.images, split.rows.tolist()), np.zeros_like(counts)
        seen = np.zeros_like(held)
        for label, rows in enumerate(by_class):
            for row in rows.tolist():
                if taken[label] >= quotas[label]:
                    break
                if seen[row]:
                    continue
                group = twins.of(row)
                seen[group] = True
                labels, adds = np.unique(split.labels[group], return_counts=True)
                if (taken[labels] + adds < counts[labels]).all():
                    held[group] = True
                    taken[labels] += adds
    else:
        for rows, quota in zip(by_class, quotas, strict=True):
            held[rows[:quota]] = True
    return split.only(split.rows[~held[split.rows]]), split.only(np.flatnonzero(held))
