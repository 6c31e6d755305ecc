"""USPS digits (Hull, 1994), as LIBSVM distributes them: labels 1 to 10, and 256 values from -1 to 1."""

import bz2
import io
from pathlib import Path

import numpy as np

from cropmill.data.sources.reading import DIGITS, reading
from cropmill.data.split import Split
from cropmill.storage.download import Remote, fetch, refuse_bomb, unpacked_limit

HOST = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass"
REMOTES = {
    "train": Remote(f"{HOST}/usps.bz2", "md5:ec16c51db3855ca6c91edd34d0e9b197"),
    "test": Remote(f"{HOST}/usps.t.bz2", "md5:8ea070ee2aca1ac39742fdd1ef5ed118"),
}


def usps(root: Path, split: str, mirror: str | None) -> Split | None:
    from sklearn.datasets import load_svmlight_file

    if split == "val":
        return None
    path = fetch(REMOTES[split], root, mirror)
    with reading(path, "LIBSVM text"), bz2.open(path) as file:
        lines = file.read(unpacked_limit(path.stat().st_size) + 1)
        refuse_bomb(path, len(lines))
        values, labels = load_svmlight_file(io.BytesIO(lines), n_features=256, dtype=np.float32, zero_based=False)
        images = ((values.toarray() + 1) / 2 * 255).clip(0, 255).astype(np.uint8)
    return Split(images.reshape(-1, 16, 16), labels - 1, DIGITS, str(path))
