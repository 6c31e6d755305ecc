"""From settings to a dataset, and to the pipelines that feed a model from it."""

import inspect
from dataclasses import fields, replace

from cropmill.arguments import call, locate
from cropmill.augment import ops
from cropmill.augment.normalisation import NAMED, Normalisation
from cropmill.augment.parse import parse_ops
from cropmill.augment.plan import Op, Target
from cropmill.augment.preprocessing import Preprocessing
from cropmill.data.dataset import Dataset, Source, divided, measure_statistics, read_splits, without_damage
from cropmill.data.split import Split
from cropmill.errors import UserError
from cropmill.models.build import Expected
from cropmill.settings import AugSettings, DataSettings, Settings

PHOTO_SIZE = (224, 224)


def source_of(data: DataSettings) -> Source:
    reader = locate(data.target)
    offered = {field.name: getattr(data, field.name) for field in fields(data) if field.name != "options"}

    def read(split: str) -> Split | None:
        found = call(reader, offered | {"split": split}, data.options, "data")
        if not isinstance(found, Split | None):
            raise UserError(f"{data.target} should return a cropmill.data.Split or None, not {type(found).__name__}.")
        return found

    if "split" not in inspect.signature(reader).parameters:  # or it would give the same images for all three
        raise UserError(f"{data.target} needs a parameter `split`, which will be 'train', 'val' or 'test'.")
    return read


def open_dataset(data: DataSettings, threads: int, source: Source | None = None) -> Dataset:
    dataset = without_damage(read_splits(source or source_of(data), data.classes), data.on_error, threads)
    return divided(dataset, data.val_fraction, data.split_seed, data.stride, data.fraction)


def training_ops(aug: AugSettings) -> tuple[Op, ...]:
    """The preset's ops, and those that any preset can have."""
    chosen = list(parse_ops(aug.train, "aug.train"))
    if aug.alternate_flip:
        chosen = [ops.AlternatingFlip() if isinstance(op, ops.RandomHorizontalFlip) and op.p else op for op in chosen]
    if aug.erase:
        chosen.append(ops.RandomErasing(p=aug.erase))
    mixers = tuple(op(alpha) for op, alpha in ((ops.MixUp, aug.mixup), (ops.CutMix, aug.cutmix)) if alpha)
    return (*chosen, *([ops.RandomChoice(mixers)] if len(mixers) > 1 else mixers))


def choose_preprocessing(settings: Settings, split: Split, expected: Expected | None, threads: int) -> Preprocessing:
    """The user's word comes first, then that of pretrained weights, then the preset's, and last the dataset's."""
    data, aug = settings.data, settings.aug
    target = Target(
        size=data.eval_size or training_size(data, split),
        normalisation=_normalisation(settings, split, expected, threads),
        interpolation=data.interpolation or (expected.resampling if expected else "bilinear"),
        crop_fraction=data.crop_fraction
        or (expected and expected.crop_fraction)
        or aug.crop_fraction
        or data.recipe.crop_fraction,
        sizes_for=aug.sizes_for,
    )
    return Preprocessing(aug.eval, target)


def training_size(data: DataSettings, split: Split) -> tuple[int, int]:
    return data.image_size or split.image_size or PHOTO_SIZE


def _normalisation(settings: Settings, split: Split, expected: Expected | None, threads: int) -> Normalisation:
    data, aug, recipe = settings.data, settings.aug, settings.data.recipe
    channels = data.channels or split.channels
    stated = _stated(settings)
    if stated:
        return replace(stated, bgr=data.normalize == "caffe").check(channels)
    if data.normalize is None and expected:
        return expected.normalisation.for_channels(channels)
    name = data.normalize or aug.normalize or "dataset"
    if name == "dataset" and recipe.mean and recipe.std:
        return Normalisation(recipe.mean, recipe.std).check(split.channels).for_channels(channels)
    name = recipe.normalize if name == "dataset" else name
    if name in NAMED:
        return NAMED[name].for_channels(channels)
    return Normalisation(*measure_statistics(split, channels == 1, threads)).for_channels(channels)


def _stated(settings: Settings) -> Normalisation | None:
    """A mean and std given as numbers: in data.mean and data.std, or in a Normalize op."""
    data, aug = settings.data, settings.aug
    if (data.mean is None) != (data.std is None):
        raise UserError("data.mean and data.std go together. Give both, or neither.")
    both_lists = parse_ops(aug.train, "aug.train") + parse_ops(aug.eval, "aug.eval")
    pairs = {(op.mean, op.std) for op in both_lists if isinstance(op, ops.Normalize)}
    if data.mean is not None and data.std is not None:
        pairs.add((data.mean, data.std))
    if len(pairs) > 1:
        raise UserError("data.mean, aug.train and aug.eval state different means or stds. State them once.")
    return Normalisation(*pairs.pop(), white=255 if data.normalize == "caffe" else data.white) if pairs else None
