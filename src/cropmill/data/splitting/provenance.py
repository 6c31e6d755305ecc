"""Which images a model has trained on, and which were held out from it."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np

from cropmill.augment.random import Array
from cropmill.data.splitting.contents import Contents

TRAIN, VAL, TEST, UNUSED = range(4)
ROLES = {"train": TRAIN, "val": VAL, "test": TEST}


@dataclass(frozen=True)
class Provenance:
    """First come the images of the run's own splits, in their source's order. Those of its donors follow."""

    contents: Contents
    roles: Array
    fingerprint: str = ""  # of the run's own images and labels
    is_exact: bool = True  # if not, some images that count as trained on may have been held out, or added later
    is_read: bool = (
        True  # if not, the images are remote shards that haven't been read yet, and the digests mean nothing
    )

    @property
    def trained(self) -> Contents:
        return self.contents[self.roles == TRAIN]

    def roles_of(self, contents: Contents) -> Array:
        """TRAIN for a copy of an image that was trained on, else VAL for one of a validation image, else UNUSED."""
        own, theirs = np.split(Contents.joined([self.contents, contents]).groups(), [len(self.contents)])
        found = np.full(len(contents), UNUSED, np.uint8)
        for role in VAL, TRAIN:
            found[np.isin(theirs, own[self.roles == role])] = role
        # A run of format 1 may have held out a re-saved copy of a training image, and it keeps the split that it had.
        held_out = np.setdiff1d(self.contents.digests[self.roles == VAL], self.trained.digests)
        found[np.isin(contents.digests, held_out)] = VAL
        return found

    def to_plain(self) -> dict[str, str]:
        """Without the signatures, which are pictures, and too large for every checkpoint."""
        digests, roles = (base64.b64encode(own.tobytes()).decode() for own in (self.contents.digests, self.roles))
        return {"digests": digests, "roles": roles, "fingerprint": self.fingerprint} | (
            {} if self.is_read else {"unread": "true"}
        )

    @classmethod
    def from_plain(cls, plain: dict[str, Any], signatures: Array | None = None) -> "Provenance":
        digests = np.frombuffer(base64.b64decode(plain["digests"]), "<u8")
        roles = np.frombuffer(base64.b64decode(plain["roles"]), np.uint8)
        return cls(Contents(digests, signatures), roles, plain["fingerprint"], is_read="unread" not in plain)
