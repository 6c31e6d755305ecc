"""Which images make up each batch, and which of them are this rank's."""

from dataclasses import dataclass

import numpy as np

from cropmill.augment.random import Array, keys_of, mix
from cropmill.data.split import Split
from cropmill.data.splitting.holdout import shuffled_by_class
from cropmill.errors import UserError


@dataclass(frozen=True)
class Order:
    """An epoch is a sequence of rows, cut into global batches. Each rank takes its slice of each batch."""

    split: Split
    batch_size: int
    train: bool
    seed: int = 0
    views: int = 1
    balance: bool = False
    rank: int = 0
    ranks: int = 1
    limit: int | None = None  # batches

    def __post_init__(self) -> None:
        if self.train and self.batch_size % self.ranks:
            fitting = max(round(self.batch_size / self.ranks), 1) * self.ranks
            raise UserError(
                f"data.batch_size={self.batch_size} can't be shared equally among {self.ranks} devices. "
                f"Try data.batch_size={fitting}."
            )
        if self.train and self.ranks > 1 and self.batch_size % (self.ranks * self.views):
            fitting = max(round(self.batch_size / self.ranks / self.views), 1) * self.ranks * self.views
            raise UserError(
                f"data.batch_size={self.batch_size} would split an image's {self.views} views among the {self.ranks} "
                f"devices. Try data.batch_size={fitting}."
            )
        if self.train and len(self.split) < self.ranks:
            raise UserError(
                f"{len(self.split)} training image(s) are too few for {self.ranks} devices. Use fewer devices."
            )

    @property
    def length(self) -> int:
        return len(self.split) * self.views

    def __len__(self) -> int:
        """Training drops a last partial batch, unless it is the only one."""
        count = max(self.length // self.batch_size, 1) if self.train else -(-self.length // self.batch_size)
        return min(count, self.limit or count)

    def rows(self, epoch: int) -> Array:
        if not self.train:
            return self.split.rows
        rows = self._balanced(epoch) if self.balance else self.split.rows
        return rows[mix(keys_of(1, self.seed, epoch), np.arange(len(rows))).argsort()].repeat(self.views)

    def positions(self, batch: int) -> Array:
        """This rank's places in the epoch. In evaluation's last batch there may be none."""
        start = batch * self.batch_size
        unit = self.views if self.ranks > 1 else 1  # an image's views stay on one rank
        count = min(self.batch_size, self.length - start) // unit
        first, last = (start - (-count * rank // self.ranks) * unit for rank in (self.rank, self.rank + 1))
        return np.arange(first, last)

    def _balanced(self, epoch: int) -> Array:
        """As many rows as the split has, equally many from each class. None repeats until its class runs out."""
        by_class = [rows for rows in shuffled_by_class(self.split, keys_of(4, self.seed, epoch)) if len(rows)]
        each, extra = divmod(len(self.split), len(by_class))
        gets_extra = (np.arange(len(by_class)) + epoch * extra) % len(by_class) < extra
        return np.concatenate([np.resize(rows, each + more) for rows, more in zip(by_class, gets_extra, strict=True)])
