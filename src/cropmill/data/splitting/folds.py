"""Stratified folds that keep groups whole, by scikit-learn's splitters."""

import warnings
from fractions import Fraction

import numpy as np

from cropmill.augment.random import Array, keys_of, mix
from cropmill.data.split import Split
from cropmill.errors import UserError, some


def fold_numbers(split: Split, count: int, seed: int, groups: Array, barred: Array) -> Array:
    """Each image's fold, or -1 for one in a group with a `barred` image. Copies count as groups."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    free = np.flatnonzero(~np.isin(groups, groups[barred]))
    labels = split.strata[split.rows[free]]
    # Shuffled here, by each group's first image, so that the folds don't depend on scikit-learn's generator.
    _, firsts, numbers = np.unique(groups[free], return_index=True, return_inverse=True)
    order = mix(keys_of(6, seed), split.rows[free[firsts]]).argsort()
    numbers, firsts = order.argsort()[numbers], firsts[order]
    kind = "images" if split.groups is None else "groups"
    if len(firsts) < count or np.bincount(labels[firsts] if split.groups is None else labels).max() < count:
        raise UserError(
            f"{split.origin} has {len(firsts):,} {kind} to hold out, which are too few for {count} folds. Use fewer."
        )
    found = np.full(len(split), -1)
    with warnings.catch_warnings(action="ignore"):  # that a class has fewer images than there are folds
        if split.groups is None:  # the other splitter takes a step of Python for each group, and these are many
            parts = (np.isin(numbers, held) for _, held in StratifiedKFold(count).split(firsts, labels[firsts]))
        else:
            parts = (held for _, held in StratifiedGroupKFold(count).split(labels, labels, numbers))
        for fold, held in enumerate(parts):
            found[free[held]] = fold
    return found


def folds_for(fraction: float, groups: int) -> tuple[int, range]:
    """How many folds to make, and which to take, for a hold-out of about `fraction`."""
    share = Fraction(fraction).limit_denominator(min(max(round(1 / fraction), 20), max(groups, 2), 200))
    count = share.denominator if 0 < share < 1 else max(min(groups, 200), 2)
    return count, range(min(max(round(fraction * count), 1), count - 1))


def without_folds(split: Split, numbers: Array, held: range) -> tuple[Split, Split, list[str]]:
    """The rest, the `held` folds, and what the user should know of them."""
    is_held = np.isin(numbers, held)
    rest, chosen = split.only(split.rows[~is_held]), split.only(split.rows[is_held])
    if not (rest and chosen):
        raise UserError(
            f"the groups of {split.origin} are too few or too unequal to hold any out. Name smaller groups."
        )
    lost = [split.classes[n] for n in np.flatnonzero((rest.class_counts == 0) & (chosen.class_counts > 0)).tolist()]
    return rest, chosen, [f"every image of {some(lost)} is held out, so the model can't learn it"] if lost else []
