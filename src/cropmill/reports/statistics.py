"""Means and differences with their intervals: over seeds, over folds, or image by image."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from cropmill.reports.study import Repeat

ALPHA = 0.05
Values = Mapping[Repeat, float]


class Estimate(NamedTuple):
    """`over` is what varied. Where nothing did, there is only the mean."""

    mean: float
    over: Literal["seeds", "unpaired seeds", "folds", "images"] | None = None
    error: float = 0.0  # the standard error
    freedom: float = math.inf
    exact_p: float | None = None

    def interval(self, comparisons: int = 1) -> tuple[float, float] | None:
        """Several hold together, 19 times in 20, by Bonferroni's rule."""
        if not self.error:
            return None
        reach = self.error * float(special.stdtrit(self.freedom, 1 - ALPHA / 2 / comparisons))
        return self.mean - reach, self.mean + reach

    def p_value(self, comparisons: int = 1) -> float | None:
        """Of a true mean of 0."""
        if not self.error:
            return None
        p = (
            2 * float(special.stdtr(self.freedom, -abs(self.mean) / self.error))
            if self.exact_p is None
            else self.exact_p
        )
        return min(p * comparisons, 1.0)


def mean_of(values: Values, folds: int | None, step: float = 0.0) -> Estimate:
    """`step` is the least by which values can differ. A few that happen to be equal don't show that all would be."""
    by_fold = defaultdict(list)
    for repeat, value in values.items():
        by_fold[repeat.split_seed, repeat.fold].append(value)
    is_folded = bool(folds) and len(by_fold) > 1
    sample = np.array([np.mean(own) for own in by_fold.values()] if is_folded else list(values.values()))
    count = len(sample)
    if count == 1:
        return Estimate(float(sample[0]))
    spread = max(float(sample.var(ddof=1)), step**2 / 4)
    if not (folds and is_folded):
        return Estimate(float(sample.mean()), "seeds", math.sqrt(spread / count), count - 1)
    # Folds share most of their training images, so they vary less than new data would (Nadeau and Bengio, 2003).
    return _summed(
        float(sample.mean()), "folds", (spread * (1 / count + 1 / (folds - 1)), count - 1), *_of_seeds(values)
    )


def difference(ours: Values, theirs: Values, folds: int | None, step: float = 0.0) -> Estimate:
    """Paired if both have the same seeds and folds, or have folds in common. Otherwise by Welch's test."""
    shared = [repeat for repeat in ours if repeat in theirs]
    if len(shared) == len(ours) == len(theirs) or (folds and len({repeat[:2] for repeat in shared}) > 1):
        return mean_of({repeat: ours[repeat] - theirs[repeat] for repeat in shared}, folds, step)
    return unpaired(mean_of(ours, folds, step), mean_of(theirs, folds, step))


def unpaired(first: Estimate, second: Estimate) -> Estimate:
    if not (first.over and second.over):
        return Estimate(first.mean - second.mean)
    return _summed(
        first.mean - second.mean, "unpaired seeds", *((own.error**2, own.freedom) for own in (first, second))
    )


def difference_by_image(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """Of two accuracies, from which images each got right: McNemar's exact test, and Agresti and Min's (2005) error."""
    won, lost, count = int((ours & ~theirs).sum()), int((theirs & ~ours).sum()), len(ours)
    error = math.sqrt(won + lost + 1 - (won - lost) ** 2 / (count + 2)) / (count + 2)
    p = min(2 * float(special.bdtr(min(won, lost), won + lost, 0.5)), 1.0) if won + lost else 1.0
    return Estimate((won - lost) / count, "images", error, math.inf, p)


def _of_seeds(values: Values) -> list[tuple[float, float]]:
    """The variance that comes from a seed's luck in all folds at once, by a two-way analysis of variance."""
    cells, seeds = sorted({repeat[:2] for repeat in values}), sorted({repeat.seed for repeat in values})
    if len(seeds) < 2 or len(values) < len(cells) * len(seeds):
        return []
    grid = np.array([[values[Repeat(*cell, seed)] for seed in seeds] for cell in cells])
    residuals = grid - grid.mean(0) - grid.mean(1, keepdims=True) + grid.mean()
    chance = np.square(residuals).sum() / ((len(cells) - 1) * (len(seeds) - 1)) / len(cells)
    return [(max(float(grid.mean(0).var(ddof=1) - chance), 0) / len(seeds), len(seeds) - 1)]


def _summed(mean: float, over: Literal["folds", "unpaired seeds"], *parts: tuple[float, float]) -> Estimate:
    """From independent variances, each with its degrees of freedom, by Satterthwaite's rule."""
    variance = sum(own for own, _ in parts)
    freedom = variance**2 / sum(own**2 / freedom for own, freedom in parts) if variance else math.inf
    return Estimate(mean, over, math.sqrt(variance), freedom)
