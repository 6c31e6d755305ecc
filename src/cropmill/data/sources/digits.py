"""scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak, 1998): 1,797 images of 8×8."""

import numpy as np

from cropmill.data.sources.reading import DIGITS
from cropmill.data.split import Split
from cropmill.data.splitting.holdout import hold_out

TEST_FRACTION, TEST_SEED = 0.2, 1797


def digits(split: str) -> Split | None:
    from sklearn.datasets import load_digits

    if split == "val":
        return None
    data = load_digits()
    everything = Split((data.images * (255 / 16)).round().astype(np.uint8), data.target, DIGITS, "digits")
    return hold_out(everything, TEST_FRACTION, TEST_SEED)[split == "test"]
