"""Food-101 (Bossard et al., 2014): photos under images/, and the two splits' listings under meta/."""

import json
from pathlib import Path

import numpy as np

from cropmill.data.decoding.files import Files
from cropmill.data.sources.reading import reading
from cropmill.data.split import Split
from cropmill.storage.download import Remote, fetch_folder

ARCHIVE = Remote("http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz", "md5:85eeb15f3717b99a5da872d97d918f87")


def food101(root: Path, split: str, mirror: str | None) -> Split | None:
    if split == "val":
        return None
    folder = fetch_folder(ARCHIVE, root, "food-101", mirror)
    path = folder / "meta" / f"{split}.json"
    with reading(path, "a Food-101 listing"):
        listing = dict(sorted(json.loads(path.read_bytes()).items()))
        paths = [f"{name}.jpg" for names in listing.values() for name in sorted(names)]
    labels = np.repeat(np.arange(len(listing)), [len(names) for names in listing.values()])
    return Split(Files(folder / "images", paths, exif=False), labels, list(listing), str(path))
