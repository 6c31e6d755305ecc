"""From settings to a dataset, and to the pipelines that feed a model from it."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

from cropmill.arguments import call, locate
from cropmill.augment import ops
from cropmill.augment.normalisation import NAMED, Normalisation
from cropmill.augment.parse import parse_ops
from cropmill.augment.pixel_policy import PixelPolicy
from cropmill.augment.plan import Op, Target
from cropmill.augment.preprocessing import Preprocessing
from cropmill.augment.random import keys_of, mix
from cropmill.config import manifest
from cropmill.config.idle import no_effect
from cropmill.config.settings import AugSettings, DataSettings, Settings
from cropmill.data.dataset import (
    Dataset,
    Source,
    chosen_by,
    measure_statistics,
    read_splits,
    refuse_respelled_classes,
    refuse_shared_files,
    without_damage,
    without_repeats,
)
from cropmill.data.decoding.encoded import EncodedPhotos
from cropmill.data.decoding.files import Files
from cropmill.data.decoding.policy import settle_policy
from cropmill.data.decoding.stored import ArchiveMembers
from cropmill.data.globs import Globs
from cropmill.data.loading.loader import SMALL_SIDE
from cropmill.data.masks import refuse_masks
from cropmill.data.multi_label import as_multi_label, as_single_label, evident_separator, hint_at_lists
from cropmill.data.split import Split
from cropmill.data.splitting.division import Division, Fold
from cropmill.data.splitting.groups import grouped_by
from cropmill.data.splitting.provenance import Provenance
from cropmill.errors import UserError
from cropmill.launch.sharing import once
from cropmill.models.build import PretrainedInput
from cropmill.storage.places import Place

PHOTO_SIZE = (224, 224)
# With those that its source names, these settings decide what a dataset holds before it is divided.
READ_WITH = (
    "target", "options", "recipe", "classes", "include", "exclude", "multi_label", "label_separator", "on_error",
    "exif", "value_range", "background", "group_pattern",
)  # fmt: skip
MOST_SHARED = 1 << 28  # bytes of pixels in a split; more are read sooner than they are passed on


def source_of(data: DataSettings, globs: Globs | None = None) -> Source:
    """Each split is read once, with the files and the labels that the settings ask for."""
    reader, globs = locate(data.target), globs or Globs(data.include, data.exclude)
    parameters = inspect.signature(reader).parameters
    if "split" not in parameters:  # or it would give the same images for all three
        raise UserError(f"{data.target} needs a parameter `split`, which will be 'train', 'val' or 'test'.")
    if isinstance(data.root, str) and "root" in parameters and parameters["root"].annotation is Path:
        raise UserError(
            f"data.root is {data.root}, but only data=parquet, data=webdataset and data=pack read from a URL. "
            "Copy the files to a disk, or `cropmill pack` them there and upload the pack."
        )
    offered = {field.name: getattr(data, field.name) for field in fields(data) if field.name != "options"}
    offered |= {"exif": data.exif is not False, "globs": globs, "place": Place(data.root)}

    @cache
    def as_given(split: str) -> Split | None:
        found = call(reader, offered | {"split": split}, data.options, "data")
        if not isinstance(found, Split | None):
            raise UserError(f"{data.target} should return a cropmill.data.Split or None, not {type(found).__name__}.")
        if found and globs and not found.photos.are_shards:  # of those, the globs choose whole files
            if not isinstance(found.images, EncodedPhotos):
                raise no_effect("data.include" if globs.include else "data.exclude", "these images have no paths")
            found = chosen_by(globs, found, data.root)
        return found

    def separator(split: Split) -> str | None:
        """The training labels', where there are any, so that all splits are read alike."""
        if data.label_separator is not None or split.is_multi_label:
            return " " if data.label_separator == "space" else data.label_separator or None
        with suppress(UserError):
            split = as_given("train") or split
        return evident_separator(split)

    @cache
    def read(split: str) -> Split | None:
        if not (found := as_given(split)):
            return found
        found = as_multi_label(found, separator(found)) if data.multi_label else as_single_label(found)
        return grouped_by(data.group_pattern, found, data.root) if data.group_pattern else found

    return read


def is_imagenet(data: DataSettings) -> bool:
    return data.target.endswith(("sources.imagenet.imagenet", "sources.imagenet_variants.imagenet32"))


def read_dataset(data: DataSettings, threads: int, policy: PixelPolicy | None = None) -> Dataset:
    """The source's own splits, checked, and decoded by one policy: the model's, if it has one already."""
    dataset = listed_dataset(data, source_of(data)) if policy else newly_listed(data)
    return with_policy(without_damage(dataset, data.on_error, threads), data, threads, policy)


def newly_listed(data: DataSettings) -> Dataset:
    """For a dataset that no stored run has settled: its globs must match, and lists of labels are pointed out."""
    globs = Globs(data.include, data.exclude)
    dataset = listed_dataset(data, source_of(data, globs))
    globs.refuse_unmatched(data.root)
    hints = [] if data.multi_label or data.recipe.standard else hint_at_lists(dataset.first)
    return replace(dataset, notes=[*dataset.notes, *hints])


def listed_dataset(data: DataSettings, source: Source) -> Dataset:
    """No image is opened yet, unless its name is that of a mask."""
    if data.recipe.standard:
        return read_splits(source, data.classes)
    dataset = read_splits(lambda name: (split := source(name)) and without_repeats(split), data.classes)
    refuse_shared_files(dataset.splits)
    for split in dataset.splits.values():
        refuse_masks(split, Globs(data.include, data.exclude))
    if data.classes is None:
        refuse_respelled_classes(dataset.first)
    return dataset


def with_policy(dataset: Dataset, data: DataSettings, threads: int, policy: PixelPolicy | None = None) -> Dataset:
    if policy is None:
        photos = dataset.first.images
        # A standard set's images are used as stored, but that is no reason to leave other photos sideways.
        as_stored = isinstance(photos, Files) and not photos.policy.exif and not data.recipe.standard
        policy = PixelPolicy(data.exif is not False and not as_stored, data.value_range, data.background)
    policy, notes = settle_policy(list(dataset.splits.values()), policy, threads)
    return replace(dataset, pixels=policy, notes=[*dataset.notes, *notes])


def files_read(data: DataSettings, dataset: Dataset) -> Iterator[str | Path]:
    """A dataset's images and tables. A pack's or a standard dataset's files are whatever lies in its folder."""
    yield from dataset.files()
    for split in dataset.splits.values():
        if not isinstance(split.images, Files) and Path(split.origin).exists():
            yield split.origin
    if isinstance(data.root, Path):
        yield from [data.root] if (data.root / manifest.NAME).exists() else data.root.glob("*.csv")


def division_of(data: DataSettings, threads: int, policy: PixelPolicy | None = None) -> Division:
    """Listed, checked and hashed once for all ranks and all of a sweep's jobs, if the source is one of ours."""

    def make() -> Division:
        return Division(read_dataset(data, threads, policy), data.recipe.standard, threads)

    def is_light(division: Division) -> bool:
        return all(
            isinstance(split.images, Files | ArchiveMembers)
            or getattr(split.images, "nbytes", MOST_SHARED) < MOST_SHARED
            for split in division.source.splits.values()
        )

    if not data.target.startswith("cropmill."):
        return make()
    read = {*inspect.signature(locate(data.target)).parameters, *READ_WITH}
    return once(({key: value for key, value in vars(data).items() if key in read}, policy), make, is_light)


def open_dataset(data: DataSettings, threads: int, donor: Provenance | None = None) -> Dataset:
    division, fold = division_of(data, threads), Fold(data.fold, data.folds) if data.folds else None
    dataset = division.drawn(data.val_fraction, data.split_seed, data.stride, data.fraction, donor, fold)
    if not (data.one_batch and dataset.train):
        return dataset
    rows = dataset.train.rows[mix(keys_of(7, data.split_seed), dataset.train.rows).argsort()[: data.batch_size]]
    return division.recorded(
        replace(dataset, train=dataset.train.only(np.sort(rows)), check=None), donor.trained if donor else None
    )


def training_ops(aug: AugSettings) -> tuple[Op, ...]:
    """The preset's ops, and those that any preset can have."""
    chosen = list(parse_ops(aug.train, "aug.train"))
    if aug.alternate_flip:
        chosen = [ops.AlternatingFlip() if isinstance(op, ops.RandomHorizontalFlip) and op.p else op for op in chosen]
    if aug.erase:
        chosen.append(ops.RandomErasing(p=aug.erase))
    mixers = tuple(op(alpha) for op, alpha in ((ops.MixUp, aug.mixup), (ops.CutMix, aug.cutmix)) if alpha)
    return (*chosen, *([ops.RandomChoice(mixers)] if len(mixers) > 1 else mixers))


def choose_preprocessing(
    settings: Settings, dataset: Dataset, expected: PretrainedInput | None, threads: int
) -> Preprocessing:
    """The user's word comes first, then that of pretrained weights, then the preset's, and last the dataset's."""
    data, aug, split = settings.data, settings.aug, dataset.first
    target = Target(
        size=data.eval_size or training_size(data, split),
        normalisation=_normalisation(settings, dataset, expected, threads),
        interpolation=data.interpolation or (expected.resampling if expected else "bilinear"),
        crop_fraction=data.crop_fraction
        or (expected and expected.crop_fraction)
        or aug.crop_fraction
        or data.recipe.crop_fraction,
        sizes_for=aug.sizes_for,
        crop_mode=data.crop_mode or (expected.crop_mode if expected else "center"),
    )
    return Preprocessing(aug.eval, target, dataset.pixels)


def training_size(data: DataSettings, split: Split) -> tuple[int, int]:
    own = split.photos.common_size
    return data.image_size or split.image_size or (own if own and max(own) <= SMALL_SIDE else PHOTO_SIZE)


def _normalisation(
    settings: Settings, dataset: Dataset, expected: PretrainedInput | None, threads: int
) -> Normalisation:
    data, aug, recipe, split = settings.data, settings.aug, settings.data.recipe, dataset.first
    channels = data.channels or split.channels
    stated = _stated(settings)
    if stated:
        return replace(stated, bgr=data.normalize == "caffe").check(channels)
    if data.normalize is None and expected:
        return expected.normalisation.for_channels(channels)
    name = data.normalize or aug.normalize or "dataset"
    if (recipe.mean is None) != (recipe.std is None):
        raise UserError("data.recipe.mean and data.recipe.std go together. Give both, or neither.")
    if name == "dataset" and recipe.mean and recipe.std:
        stated_for = split.channels if split.image_size else len(recipe.mean)  # photos are always decoded as RGB
        return Normalisation(recipe.mean, recipe.std).check(stated_for).for_channels(channels)
    name = recipe.normalize if name == "dataset" else name
    if name in NAMED:
        return NAMED[name].for_channels(channels)
    measure, known = partial(measure_statistics, split, channels == 1, threads), dataset.provenance
    key = known and (known.fingerprint, xxh3_64_hexdigest(known.roles.tobytes()), dataset.pixels, channels)
    return Normalisation(*(once(key, measure) if key else measure())).for_channels(channels)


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
