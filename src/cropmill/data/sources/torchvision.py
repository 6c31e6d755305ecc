"""Any of torchvision's classification datasets, by name."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cropmill.augment.random import Array
from cropmill.console import tracked
from cropmill.data.decoding import deep
from cropmill.data.decoding.files import Files
from cropmill.data.decoding.photos import Box, Patch, Photos
from cropmill.data.decoding.pixels import to_rgb, words_of
from cropmill.data.split import Split
from cropmill.errors import UserError, closest

SPLIT_WORDS = {"train": ("train", "trainval", "train-standard"), "val": ("val", "valid"), "test": ("test",)}
IN_MEMORY_SIDE = 128


def torchvision(
    root: Path, split: str, name: str, download: bool = False, options: Mapping[str, Any] | None = None
) -> Split | None:
    from torchvision import datasets

    maker = getattr(datasets, name, None)
    if not isinstance(maker, type):
        raise UserError(f"torchvision has no dataset '{name}'{closest(name, datasets.__all__)}.")
    parameters: dict[str, Any] = {}
    for cls in maker.__mro__:
        own = inspect.signature(cls.__init__).parameters  # type: ignore[misc]
        parameters |= own
        if "kwargs" not in own:
            break
    offered = {"root": str(root), "download": download, "loader": str}  # `loader=str` gives paths, for our decoder
    arguments = {key: value for key, value in offered.items() if key in parameters} | dict(options or {})
    for choice in _split_arguments(parameters, arguments, split):
        try:
            return _convert(maker(**arguments, **choice), f"{name}'s {split} split")
        except (RuntimeError, OSError, TypeError, ImportError, ValueError) as error:
            if not (isinstance(error, ValueError) and str(error).startswith("Unknown value") and choice):
                raise UserError(
                    f"torchvision cannot open {name} in {root.absolute()}: {str(error).splitlines()[0].rstrip('.')}. "
                    "Set data.download=true, or check data.root and data.options."
                ) from error
    return None


def _split_arguments(parameters: Mapping[str, Any], given: Mapping[str, Any], split: str) -> list[dict[str, Any]]:
    """The ways that this dataset might be asked for the split."""
    if "train" in parameters:
        return [] if split == "val" else [{"train": split == "train"}]
    for key in "split", "classes":  # LSUN says `classes`
        if key in parameters and key not in given:
            return [] if (key, split) == ("classes", "test") else [{key: word} for word in SPLIT_WORDS[split]]
    return [{}] if split == "train" else []


def _convert(dataset: Any, origin: str) -> Split:
    images: list[Any] = []
    labels = []
    for index in tracked(range(len(dataset)), len(dataset), f"Reading {origin}"):
        image, label, *more = dataset[index]
        if more or not isinstance(image, str | Image.Image) or np.ndim(label) or not str(label).isdecimal():
            raise UserError(f"{origin} doesn't give one image and one class number. Choose a classification dataset.")
        images.append(image if isinstance(image, str) else _pixels_if_small(image))
        labels.append(int(label))
    classes = list(getattr(dataset, "classes", None) or ())
    if len(set(map(str, classes))) < len(classes) or len(classes) <= max(labels, default=-1):
        classes = list(range(max(labels) + 1))
    if all(isinstance(image, str) for image in images):
        return Split(Files(Path.cwd(), images, exif=False), np.array(labels), classes, origin)
    if len({getattr(image, "shape", index) for index, image in enumerate(images)}) == 1 and images[0] is not None:
        return Split(np.stack(images), np.array(labels), classes, origin)
    return Split(_Indexed(dataset), np.array(labels), classes, origin)


def _rgb(image: Image.Image) -> Image.Image:
    return to_rgb(deep.to_image(deep.samples_of(image), "full") if deep.is_deep(image) else image)


def _pixels_if_small(image: Image.Image) -> Array | None:
    return np.asarray(image if image.mode == "L" else _rgb(image)) if max(image.size) <= IN_MEMORY_SIDE else None


class _Indexed(Photos):
    """A dataset that decodes its own images."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._sizes: dict[int, tuple[int, int]] = {}

    def __len__(self) -> int:
        return len(self._dataset)

    def size(self, index: int) -> tuple[int, int]:
        if index not in self._sizes:
            self._sizes[index] = self._dataset[index][0].size[::-1]
        return self._sizes[index]

    def read(self, index: int, box: Box, shrink: int = 1) -> Patch:
        return Patch(words_of(_rgb(self._dataset[index][0])))
