"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), and the CIFAR-10.1 test set (Recht et al., 2018)."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cropmill.augment.random import Array
from cropmill.data.sources.reading import reading, text, unpickle
from cropmill.data.split import Split
from cropmill.errors import UserError
from cropmill.storage.download import Remote, fetch, fetch_folder, refuse_bomb

HOST = "https://www.cs.toronto.edu/~kriz"
CIFAR10 = Remote(f"{HOST}/cifar-10-python.tar.gz", "md5:c58f30108f718f92721af3b95e74349a")
CIFAR100 = Remote(f"{HOST}/cifar-100-python.tar.gz", "md5:eb9058c3a382ffc7106e4002c42a8d85")
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

NEW_HOST = "https://raw.githubusercontent.com/modestyachts/CIFAR-10.1/d9982abb0bfc4846b8d13a11e66b887d946205d0/datasets"
NEW_SHA256 = {
    "v4_data": "5aaedc268df8f4cffca2ac0cf9e608ae1897a8cddb630c7a850a2ea8f6558e75",
    "v4_labels": "1f9544300ded199539b6662364ce7fe6c2e1ea9f87408f06db4b1a6184cffb18",
    "v6_data": "2997188e5816f5bd545dc77771b6227828c28146049fcecf3fa10775474cacc6",
    "v6_labels": "ae40beda001693674edc94d925ee8268cfe68905f8f9aff800c8dcdfcd6c9448",
}


def cifar10(root: Path, split: str, mirror: str | None) -> Split | None:
    if split == "val":
        return None
    folder = fetch_folder(CIFAR10, root, "cifar-10-batches-py", mirror)
    names = [f"data_batch_{number}" for number in range(1, 6)] if split == "train" else ["test_batch"]
    images, labels = read_batches((folder / name for name in names), "labels")
    return Split(images, labels, _class_names(folder / "batches.meta", "label_names"), str(folder))


def cifar100(root: Path, split: str, mirror: str | None) -> Split | None:
    if split == "val":
        return None
    folder = fetch_folder(CIFAR100, root, "cifar-100-python", mirror)
    images, labels = read_batches([folder / split], "fine_labels")
    return Split(images, labels, _class_names(folder / "meta", "fine_label_names"), str(folder))


def cifar10_1(root: Path, split: str, mirror: str | None, version: str = "v6") -> Split | None:
    if version not in ("v4", "v6"):
        raise UserError(f"data.version is '{version}', but CIFAR-10.1 has v4 and v6.")
    if split != "test":
        return None
    arrays = []
    for part in f"{version}_data", f"{version}_labels":
        remote = Remote(f"{NEW_HOST}/cifar10.1_{part}.npy", f"sha256:{NEW_SHA256[part]}")
        path = fetch(remote, root, mirror)
        with reading(path, "a NumPy array"):
            arrays.append(np.array(np.load(path, mmap_mode="r")))
    return Split(arrays[0], arrays[1], CLASSES, f"CIFAR-10.1 {version}")


def read_batches(paths: Iterable[Path], label_key: str) -> tuple[Array, Array]:
    """Pickled or .npz batches, whose `data` has a row for each image: 1,024 reds, then greens, then blues."""
    images, labels = [], []
    for path in paths:
        with reading(path, "a batch of 32×32 images"):
            if path.suffix == ".npz":
                with np.load(path) as arrays:
                    refuse_bomb(path, sum(member.file_size for member in arrays.zip.infolist()))
                    batch = {key: arrays[key] for key in ("data", label_key)}
            else:
                batch = unpickle(path)
            images.append(np.reshape(batch["data"], (len(batch[label_key]), 3, 32, 32)))
            labels.append(np.asarray(batch[label_key], np.int64))
    return np.concatenate(images).transpose(0, 2, 3, 1), np.concatenate(labels)


def _class_names(path: Path, key: str) -> list[str]:
    with reading(path, "a list of classes"):
        return [text(name) for name in unpickle(path)[key]]
