"""Seeded, stratified choices of images."""

import numpy as np

from cropmill.augment.random import Array, keys_of, mix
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


def every_nth(split: Split, stride: int) -> Split:
    """Counted through one class after another, so that the order of a table can't favour a class or lose one."""
    rows = split.rows[split.labels[split.rows].argsort(kind="stable")]
    kept = rows[::stride]
    labels, firsts = np.unique(split.labels[rows], return_index=True)
    return split.only(np.union1d(kept, rows[firsts[~np.isin(labels, split.labels[kept])]]))


def hold_out(
    split: Split, fraction: float, seed: int, groups: Array | None = None, barred: Array | None = None
) -> tuple[Split, Split]:
    """The rest, and about `fraction` of each class. Each class keeps an image.

    `groups` has a number for each image in use, and a group stays together. `barred` images are never held out.
    """
    counts = split.class_counts
    quotas = _quotas(counts, fraction, np.maximum(counts - 1, 0))
    held, decided = np.zeros((2, len(split.labels)), bool)
    if barred is not None:
        decided[split.rows[barred]] = True
    together, taken = _together(split.rows, groups), np.zeros_like(counts)
    for label, rows in enumerate(shuffled_by_class(split, keys_of(3, seed))):
        for row in rows.tolist():
            if taken[label] >= quotas[label]:
                break
            if decided[row]:
                continue
            if (group := together.get(row)) is None:
                held[row] = True
                taken[label] += 1
                continue
            decided[group] = True
            labels, adds = np.unique(split.labels[group], return_counts=True)
            if (taken[labels] + adds < counts[labels]).all():
                held[group] = True
                taken[labels] += adds
    return split.only(split.rows[~held[split.rows]]), split.only(np.flatnonzero(held))


def _together(rows: Array, groups: Array | None) -> dict[int, Array]:
    """For each row that shares its group, all of that group's rows."""
    if groups is None:
        return {}
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shared = np.flatnonzero(sizes[numbers] > 1)
    shared = shared[numbers[shared].argsort(kind="stable")]
    each = np.split(rows[shared], np.flatnonzero(np.diff(numbers[shared])) + 1)
    return {row: group for group in each for row in group.tolist()}
