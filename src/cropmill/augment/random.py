"""Random numbers as a pure function of (seed, epoch, position in the epoch, op)."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

# SplitMix64 (Steele, Lea and Flood, 2014): its increment, and the multipliers of its output function.
_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def mix(keys: Array, counters: ArrayLike) -> Array:
    """Output number `counters` of the SplitMix64 streams that `keys` seed."""
    bits = keys + (np.atleast_1d(counters).astype(np.uint64) + np.uint64(1)) * _GAMMA
    bits = (bits ^ (bits >> np.uint64(30))) * _MULTIPLIERS[0]
    bits = (bits ^ (bits >> np.uint64(27))) * _MULTIPLIERS[1]
    return bits ^ (bits >> np.uint64(31))


def keys_of(*path: int) -> Array:
    """One key for a path of numbers, such as (purpose, seed, epoch)."""
    key = np.zeros(1, np.uint64)
    for number in path:
        key = mix(key, number)
    return key


class Draw:
    """One random stream for each sample. Each call gives an array with a row for each."""

    def __init__(self, keys: Array, turns: Array) -> None:
        self._keys, self._turns = keys, turns
        self._used = 0

    @classmethod
    def at(cls, seed: int, epoch: int, positions: ArrayLike, images: ArrayLike | None = None) -> Self:
        """For the samples at `positions` in an epoch, which show the dataset's `images`."""
        turns = mix(keys_of(5, seed), positions if images is None else images) + np.uint64(epoch)
        return cls(mix(keys_of(0, seed, epoch), positions), turns)

    def split(self) -> Self:
        """Independent streams, so that what one op draws never shifts the next op's numbers."""
        return type(self)(self.bits()[:, 0], self._turns)

    def bits(self, count: int = 1) -> Array:
        counters = np.arange(self._used, self._used + count)
        self._used += count
        return mix(self._keys[:, None], counters)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, count: int | None = None) -> Array:
        """Numbers between `low` and `high`, ends excluded: shaped (n,), or (n, count)."""
        unit = ((self.bits(count or 1) >> np.uint64(12)).astype(np.int64) + 0.5) * 2.0**-52
        return low + (high - low) * (unit if count else unit[:, 0])

    def integers(self, stop: Any, count: int | None = None) -> Array:
        """Whole numbers from 0 up to, but not including, `stop`."""
        return self.uniform(0, stop, count).astype(np.int64)

    def every_other_epoch(self) -> Array:
        """True for a random half of the images, and in the next epoch for the other half."""
        self.bits()
        return self._turns % np.uint64(2) == 1

    def normal(self, count: int | None = None) -> Array:
        from scipy.special import ndtri

        return ndtri(self.uniform(count=count))

    def beta(self, alpha: float) -> Array:
        from scipy.special import betaincinv

        return betaincinv(alpha, alpha, self.uniform())


class DrewError(Exception):
    """An op asked for a random number where none is allowed."""


class NoDraw(Draw):
    """What evaluation ops are given in place of random numbers."""

    def __init__(self) -> None:
        pass

    def split(self) -> Self:
        return self

    def bits(self, count: int = 1) -> Array:
        raise DrewError
