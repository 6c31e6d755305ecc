"""The report's statistics: against SciPy's own tests, and on simulated studies whose truth is known."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from cropmill.reports.statistics import difference, difference_by_image, mean_of
from cropmill.reports.study import Repeat

STUDIES = 2000
SLACK = 3 * (0.05 * 0.95 / STUDIES) ** 0.5  # three standard errors of a simulated share


def by_seed(values, first=0):
    return {Repeat(0, 0, seed): value for seed, value in enumerate(values, first)}


def on_grid(values):
    return {Repeat(0, fold, seed): values[fold, seed] for fold, seed in product(*map(range, values.shape))}


def covers(estimate, truth, comparisons=1):
    low, high = estimate.interval(comparisons)
    return low <= truth <= high


@pytest.mark.parametrize("seed", range(3))
def test_seeds_are_compared_as_scipy_compares_them(seed):
    ours, theirs = np.random.default_rng(seed).normal(0.9, 0.01, (2, 5))
    for estimate, test in (
        (mean_of(by_seed(ours), None), stats.ttest_1samp(ours, 0)),
        (difference(by_seed(ours), by_seed(theirs), None), stats.ttest_rel(ours, theirs)),
        (difference(by_seed(ours), by_seed(theirs[:3], 9), None), stats.ttest_ind(ours, theirs[:3], equal_var=False)),
    ):
        assert estimate.interval() == pytest.approx(test.confidence_interval())
        assert estimate.p_value(3) == pytest.approx(min(3 * test.pvalue, 1))
        assert estimate.interval(5) == pytest.approx(test.confidence_interval(0.99))


def test_images_are_compared_by_mcnemars_exact_test():
    ours, theirs = np.random.default_rng(0).random((2, 300)) < [[0.9], [0.8]]
    won, lost = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
    assert difference_by_image(ours, theirs).p_value() == pytest.approx(stats.binomtest(won, won + lost).pvalue)
    assert difference_by_image(ours, ours).p_value() == 1


@pytest.mark.parametrize("seeds", [2, 3, 10])
@pytest.mark.parametrize("images", [50, 10_000])
def test_with_no_true_difference_one_is_claimed_in_at_most_one_study_of_twenty(seeds, images):
    """On few images, accuracies often tie."""
    rng, claims, covered = np.random.default_rng(seeds), 0, 0
    for _ in range(STUDIES):
        baseline, *others = map(by_seed, rng.binomial(images, 0.95, (4, seeds)) / images)
        claims += any(difference(own, baseline, None, 1 / images).p_value(3) < 0.05 for own in others)
        covered += covers(mean_of(baseline, None, 1 / images), 0.95)
    assert claims / STUDIES <= 0.05 + SLACK
    assert covered / STUDIES >= 0.95 - SLACK
    assert images < 100 or covered / STUDIES <= 0.95 + 2 * SLACK


@pytest.mark.parametrize(("seeds", "luck"), [(1, 0), (3, 0), (3, 1)])
def test_intervals_over_overlapping_folds_cover_the_truth(seeds, luck):
    """Five folds' scores correlate by 1/5, and `luck` is what a seed adds to all of them."""
    rng, covered, naive = np.random.default_rng(0), 0, 0
    for _ in range(STUDIES):
        gaps = 2 + rng.normal(0, 0.2**0.5) + rng.normal(0, 0.8**0.5, (5, 1)) + rng.normal(0, luck, seeds)
        gaps = gaps + rng.normal(0, 0.2, (5, seeds))
        covered += covers(difference(on_grid(gaps), on_grid(0 * gaps), 5), 2)
        naive += covers(mean_of(by_seed(gaps.ravel()), None), 2)
    assert covered / STUDIES == pytest.approx(0.95, abs=SLACK + 0.01 * luck)
    assert naive / STUDIES < 0.9


def test_intervals_over_images_cover_the_truth():
    rng, covered, claims = np.random.default_rng(0), 0, 0
    for _ in range(STUDIES):
        hard = rng.random(400) < 0.2
        first, second, third = ~hard | (rng.random((3, 400)) < [[0.5], [0.5], [0.7]])
        claims += difference_by_image(first, second).p_value() < 0.05
        covered += covers(difference_by_image(third, first), 0.04)
    assert claims / STUDIES <= 0.05
    assert covered / STUDIES == pytest.approx(0.95, abs=SLACK)
