"""Seeded, stratified choices of images."""

import numpy as np

from cropmill.augment.random import Array, keys_of, mix
from cropmill.data.split import Split


def shuffled_by_class(split: Split, key: Array) -> list[Array]:
    """Each stratum's rows, in an order that `key` decides."""
    rows = split.rows[mix(key, split.rows).argsort()]
    rows = rows[split.strata[rows].argsort(kind="stable")]
    return np.split(rows, np.bincount(split.strata[rows], minlength=len(split.classes)).cumsum()[:-1])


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
    by_class = shuffled_by_class(split, keys_of(2, seed))
    counts = np.array(list(map(len, by_class)))
    quotas = np.maximum(_quotas(counts, fraction, counts), 1)
    return split.only(np.sort(np.concatenate([rows[:quota] for rows, quota in zip(by_class, quotas, strict=True)])))


def every_nth(split: Split, stride: int) -> Split:
    """Counted through one class after another, so that the order of a table can't favour a class or lose one."""
    rows = split.rows[split.strata[split.rows].argsort(kind="stable")]
    kept = rows[::stride]
    strata, firsts = np.unique(split.strata[rows], return_index=True)
    return split.only(np.union1d(kept, rows[firsts[~np.isin(strata, split.strata[kept])]]))


def hold_out(
    split: Split, fraction: float, seed: int, groups: Array | None = None, barred: Array | None = None
) -> tuple[Split, Split]:
    """The rest, and about `fraction` of each class. Each class keeps an image.

    `groups` has a number for each image in use, and a group stays together. `barred` images are never held out.
    With several labels an image, the rarest class draws first, and its images count towards their other classes'
    shares: the iterative stratification of Sechidis et al. (2011).
    """
    by_class = shuffled_by_class(split, keys_of(3, seed))
    counts = np.append(split.class_counts, list(map(len, by_class[len(split.classes) :]))).astype(np.int64)
    quotas = _quotas(counts, fraction, np.maximum(counts - 1, 0))
    if split.is_multi_label:  # the total isn't the classes' sum, so each rounds for itself
        quotas = np.minimum(np.floor(counts * fraction + 0.5), np.maximum(counts - 1, 0))
    held, decided = np.zeros((2, len(split.labels)), bool)
    if barred is not None:
        decided[split.rows[barred]] = True
    together, taken = _together(split.rows, groups), np.zeros_like(counts)
    for label in counts.argsort(kind="stable").tolist() if split.is_multi_label else range(len(counts)):
        for row in by_class[label].tolist():
            if taken[label] >= quotas[label]:
                break
            if decided[row]:
                continue
            group = together.get(row)
            if group is None and not split.is_multi_label:
                held[row] = True
                taken[label] += 1
                continue
            group = np.array([row]) if group is None else group
            decided[group] = True
            adds = np.append(split.counts_among(group), (split.strata[group] == len(split.classes)).sum())[
                : len(counts)
            ]
            if ((taken + adds < counts) | (adds == 0)).all():
                held[group] = True
                taken += adds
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
