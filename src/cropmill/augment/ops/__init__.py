"""The ops that YAML can name. They keep torchvision's names and the meaning of its arguments."""

from cropmill.augment.ops.affine import RandomAffine, RandomRotation
from cropmill.augment.ops.choice import RandomApply, RandomChoice
from cropmill.augment.ops.colour import (
    ColorJitter,
    GaussianBlur,
    Grayscale,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPosterize,
    RandomSolarize,
)
from cropmill.augment.ops.conversion import Normalize, PILToTensor, ToDtype, ToImage, ToTensor
from cropmill.augment.ops.geometry import (
    AlternatingFlip,
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResize,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from cropmill.augment.ops.mixing import CutMix, MixUp
from cropmill.augment.ops.overlays import Cutout, GaussianNoise, Lighting, RandomErasing
from cropmill.augment.ops.policies import AutoAugment, RandAugment, TrivialAugmentWide

__all__ = [
    "AlternatingFlip",
    "AutoAugment",
    "CenterCrop",
    "ColorJitter",
    "CutMix",
    "Cutout",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "Lighting",
    "MixUp",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomPosterize",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
    "ToTensor",
    "TrivialAugmentWide",
]  # fmt: skip
