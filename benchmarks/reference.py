"""The same pipeline as people write it with torchvision: Pillow images, one at a time, in DataLoader workers."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.transforms import v2

from cropmill.augment import ops
from cropmill.augment.ops.overlays import EIGENVALUES, EIGENVECTORS
from cropmill.augment.plan import Target
from cropmill.data.decoding.photos import Photos
from cropmill.data.split import Split
from cropmill.training.datamodule import ImageData


class Images(Dataset[Any]):
    """Reads as torchvision's CIFAR10 and ImageFolder do. With `read`, the transform gets arrays or tensors."""

    def __init__(self, split: Split, transform: Callable[[Any], Any], read: Callable[[str], Any] | None = None) -> None:
        images, self.transform, self.read = split.images, transform, read
        is_photos = isinstance(images, Photos)
        self.items = [images.name(row) for row in split.rows] if is_photos else np.ascontiguousarray(images[split.rows])
        self.labels = split.labels[split.rows].tolist()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        item = self.items[index]
        if isinstance(item, str):
            image = self.read(item) if self.read else Image.open(item).convert("RGB")
        else:
            image = item if self.read else Image.fromarray(item)
        return self.transform(image), self.labels[index]


def data_loader(
    data: ImageData, transform: Callable[[Any], Any], read: Callable[[str], Any] | None = None
) -> DataLoader[Any]:
    images, size = Images(data.train_split, transform, read), data.settings.data.batch_size
    return DataLoader(images, size, shuffle=True, num_workers=data.threads, persistent_workers=True, drop_last=True)


def _cutout(image: torch.Tensor) -> torch.Tensor:
    reach = image.shape[1] // 4
    y, x = torch.randint(image.shape[1], (2,)).tolist()
    image[:, max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach] = 0
    return image


def _lighting(image: torch.Tensor) -> torch.Tensor:
    return (
        image
        + torch.tensor(EIGENVECTORS @ (np.random.default_rng().normal(0, 0.1, 3) * EIGENVALUES)).float()[:, None, None]
    )


def counterpart(op: Any, target: Target, library: Any = transforms) -> Any:
    """torchvision's transform of the same name, with the same arguments."""
    arguments = {f.name: getattr(op, f.name) for f in dataclasses.fields(op) if getattr(op, f.name) != f.default}
    size = target.scaled(None if isinstance(op, ops.Resize) else getattr(op, "size", None)).tolist()
    match op:
        case ops.Cutout() | ops.Lighting():
            return _cutout if isinstance(op, ops.Cutout) else _lighting
        case ops.Resize(squash=True):
            arguments = {"size": size}
        case ops.Resize(size=None):
            arguments = {"size": int(size[0] / (op.crop_fraction or target.crop_fraction))}
        case ops.Resize(size=(None, int(side))):
            width = int(target.scaled(side)[1])
            return lambda image: image.resize((width, image.height * width // image.width), Image.Resampling.BILINEAR)
        case ops.Resize():
            scaled = target.scaled(op.size).tolist()
            arguments["size"] = scaled[0] if isinstance(op.size, int) else scaled
        case ops.RandomResize():
            arguments = {name: int(target.scaled(arguments[name])[0]) for name in ("min_size", "max_size")}
        case ops.RandomResizedCrop() | ops.RandomCrop() | ops.CenterCrop():
            arguments["size"] = size
        case ops.RandomApply():
            arguments["transforms"] = [counterpart(inner, target, library) for inner in op.transforms]
        case ops.AutoAugment():
            arguments["policy"] = transforms.AutoAugmentPolicy(op.policy)
    if "interpolation" in arguments:
        arguments["interpolation"] = transforms.InterpolationMode(arguments["interpolation"])
    return getattr(library, type(op).__name__, getattr(v2, type(op).__name__))(**arguments)


def torchvision_loader(data: ImageData) -> DataLoader[Any]:
    pipeline = data.train_pipeline()
    target, normalisation = pipeline.target, pipeline.target.normalisation

    def those(kinds: Sequence[type], among: bool = True) -> list[Any]:
        return [counterpart(op, target) for op in pipeline.ops if isinstance(op, tuple(kinds)) == among]

    on_floats, normalised = (ops.Lighting, ops.GaussianNoise), (ops.Cutout, ops.RandomErasing)
    normalise = transforms.Normalize(
        np.divide(normalisation.mean, normalisation.white), np.divide(normalisation.std, normalisation.white)
    )
    steps = [
        *those(on_floats + normalised, among=False),
        transforms.ToTensor(),
        *those(on_floats),
        normalise,
        *those(normalised),
    ]
    return data_loader(data, transforms.Compose(steps))


def torchvision_v2_loader(data: ImageData) -> DataLoader[Any]:
    """As torchvision's guide advises for speed: its own decoder, and uint8 tensors until the end."""
    from torchvision.io import ImageReadMode, decode_image

    pipeline = data.train_pipeline()
    normalisation = pipeline.target.normalisation
    steps = [counterpart(op, pipeline.target, v2) for op in pipeline.ops]
    finish = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(normalisation.mean, normalisation.std, inplace=True)]
    if data.train_split.image_size:
        return data_loader(data, v2.Compose([v2.ToImage(), *steps, *finish]))
    return data_loader(data, v2.Compose([*steps, *finish]), lambda path: decode_image(path, ImageReadMode.RGB))
