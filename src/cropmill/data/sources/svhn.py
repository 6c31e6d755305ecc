"""Street View House Numbers (Netzer et al., 2011): the cropped digits, in MATLAB files."""

import math
from pathlib import Path

import numpy as np

from cropmill.augment.random import Array
from cropmill.data.sources.reading import DIGITS, reading
from cropmill.data.split import Split
from cropmill.storage.download import Remote, fetch, refuse_bomb

MD5 = {
    "train": "e26dedcc434d2e4c54c9b2d4a06d8373",
    "test": "eb5a983be6a315427106f1b164d9cef3",
    "extra": "a93ce644f1a588dc4d68dda5feec44a7",
}


def svhn(root: Path, split: str, mirror: str | None, extra: bool = False) -> Split | None:
    if split == "val":
        return None
    parts = [split, "extra"] if split == "train" and extra else [split]
    remotes = (Remote(f"http://ufldl.stanford.edu/housenumbers/{part}_32x32.mat", f"md5:{MD5[part]}") for part in parts)
    images, labels = zip(*(_read(fetch(remote, root, mirror)) for remote in remotes), strict=True)
    return Split(np.concatenate(images), np.concatenate(labels), DIGITS, str(root / f"{split}_32x32.mat"))


def _read(path: Path) -> tuple[Array, Array]:
    from scipy.io import loadmat, whosmat

    with reading(path, "an SVHN file"):
        refuse_bomb(path, sum(math.prod(shape) for _, shape, _ in whosmat(path)))
        arrays = loadmat(path, variable_names=["X", "y"])
        labels = arrays["y"].ravel().astype(np.int64)
        return arrays["X"].transpose(3, 0, 1, 2), np.where(labels == 10, 0, labels)  # the digit 0 is stored as 10
