"""MNIST and Fashion-MNIST, in LeCun's IDX format."""

import gzip
import math
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cropmill.augment.random import Array
from cropmill.data.sources.reading import DIGITS, reading
from cropmill.data.split import Split
from cropmill.storage.download import Remote, fetch, refuse_bomb

FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
MNIST_MD5 = (
    "f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432",
    "9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c",
)  # fmt: skip
FASHION_MD5 = (
    "8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe",
    "bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310",
)  # fmt: skip
CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


def mnist(root: Path, split: str, mirror: str | None) -> Split | None:
    host = "https://ossci-datasets.s3.amazonaws.com/mnist"
    return _read_split(root / "MNIST" / "raw", split, host, MNIST_MD5, mirror, DIGITS)


def fashion_mnist(root: Path, split: str, mirror: str | None) -> Split | None:
    host = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
    return _read_split(root / "FashionMNIST" / "raw", split, host, FASHION_MD5, mirror, CLOTHES)


def _read_split(
    folder: Path, split: str, host: str, sums: Sequence[str], mirror: str | None, classes: Sequence[str]
) -> Split | None:
    if split == "val":
        return None
    images, labels = (
        plain
        if (plain := folder / FILES[n]).exists()
        else fetch(Remote(f"{host}/{FILES[n]}.gz", f"md5:{sums[n]}"), folder, mirror)
        for n in ((0, 1) if split == "train" else (2, 3))
    )
    return Split(read_idx(images), read_idx(labels), classes, str(images))


def read_idx(path: Path) -> Array:
    """Two zero bytes, 8 for unsigned bytes, the number of dimensions, their big-endian sizes, and the data."""
    with reading(path, "an IDX file"), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        magic = file.read(4)
        if magic[:3] != b"\0\0\x08":
            raise ValueError("it doesn't begin as one")
        shape = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))
        refuse_bomb(path, math.prod(shape))
        data = file.read(math.prod(shape) + 1)
        if len(data) != math.prod(shape):
            raise ValueError(f"its header promises {math.prod(shape):,} bytes, which isn't what follows")
        return np.frombuffer(data, np.uint8).reshape(shape)
