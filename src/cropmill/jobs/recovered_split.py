"""The split of a run of format 1, which stored only a fingerprint of it.

It is drawn again by the rules of that time, and counts only if it has that fingerprint. Where the dataset has grown
since, the newest images are set aside until it does.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from cropmill.augment.random import Array
from cropmill.config.settings import DataSettings
from cropmill.data.dataset import Dataset, read_splits, without_damage
from cropmill.data.decoding.encoded import EncodedPhotos
from cropmill.data.decoding.files import Files
from cropmill.data.decoding.photos import Photos
from cropmill.data.sources.pack import PackedPhotos
from cropmill.data.split import Split
from cropmill.data.splitting.division import Division
from cropmill.data.splitting.holdout import hold_out, stratified_share
from cropmill.runs.checkpoint import ModelSpec
from cropmill.training.inputs import source_of, with_policy

SAMPLED = 512  # images of each split, whose pixels or whose names and lengths went into the fingerprint
MOST_GUESSES = 64  # at the number of images that were added, besides the number that are newer than the run


def division_for(spec: ModelSpec, data: DataSettings, threads: int) -> Division:
    source = without_damage(read_splits(source_of(data), spec.classes), data.on_error, threads)
    return Division(with_policy(source, data, threads, spec.preprocessing.pixels), data.recipe.standard, threads)


def recovered(
    division: Division, spec: ModelSpec, data: DataSettings, record: dict[str, Any], grown: bool
) -> Dataset | None:
    """`record` is the run's run.json. Without it, only a standard dataset can be taken to be what it was."""
    splits = division.source.splits
    for added in _guesses(splits, record) if grown else [np.zeros(0, int)]:
        kept = np.ones(sum(len(split.labels) for split in splits.values()), bool)
        kept[added] = False
        each = np.split(kept, np.cumsum([len(split.labels) for split in splits.values()])[:-1])
        found, fingerprint = _drawn(division, dict(zip(splits, each, strict=True)), spec, data)
        if fingerprint == record.get("data_fingerprint") or (data.recipe.standard and not record):
            return division.recorded(found)
    return None


def _guesses(splits: dict[str, Split], record: dict[str, Any]) -> Iterator[Array]:
    """Which images, counted through all the splits, may have been added."""
    yield np.zeros(0, int)
    if not (record.get("attempts") and all(isinstance(split.images, Files) for split in splits.values())):
        return
    paths = (Path(split.photos.name(row)) for split in splits.values() for row in range(len(split.labels)))
    times = np.array(
        [(own.st_mtime, own.st_ctime) if path.exists() and (own := path.stat()) else (0, 0) for path in paths]
    )
    started = datetime.fromisoformat(record["attempts"][0]["started"]).timestamp() + 1  # it was rounded down
    for changed in times.T:
        newest = (-changed).argsort(kind="stable")
        yield newest[: (changed > started).sum()]
        yield from (newest[:count] for count in range(1, min(len(newest), MOST_GUESSES)))
    rows = len(next(iter(splits.values())).labels)  # or a table has had rows appended
    yield from (np.arange(rows - count, rows) for count in range(1, min(rows, MOST_GUESSES)))


def _drawn(division: Division, kept: dict[str, Array], spec: ModelSpec, data: DataSettings) -> tuple[Dataset, str]:
    """The split and its fingerprint, had the source listed only the `kept` images."""
    source, drawn = division.source.splits, {}
    for name, split in source.items():
        rows = (kept[name].cumsum() - 1)[split.rows[kept[name][split.rows]]]
        labels = split.labels[kept[name]]
        drawn[name] = name, Split(np.zeros((len(labels), 1, 1), np.uint8), labels, split.classes, rows=rows)
    if "train" in drawn:
        train, whole = drawn["train"][1], source["train"]
        if not ("val" in drawn and drawn["val"][1]) and data.val_fraction:
            digests = division.contents["train"].digests[kept["train"][whole.rows]]
            twins = digests if isinstance(whole.images, EncodedPhotos) else None
            train, val = hold_out(train, data.val_fraction, data.split_seed, twins)
            drawn["val"] = "train", val
        train = train.only(train.rows[:: data.stride])
        drawn["train"] = (
            "train",
            stratified_share(train, data.fraction, data.split_seed) if data.fraction < 1 else train,
        )
    digest, found = hashlib.sha256(repr(spec.classes).encode()), dict.fromkeys(("train", "val", "test"))
    for name in (name for name in found if name in drawn and drawn[name][1]):
        origin, then = drawn[name]
        found[name] = now = source[origin].only(np.flatnonzero(kept[origin])[then.rows])
        digest.update(name.encode() + then.rows.tobytes() + then.labels.tobytes() + _sample_of(now))
    return replace(division.source, **found), digest.hexdigest()[:32]  # type: ignore[arg-type]


def _sample_of(split: Split) -> bytes:
    rows, images = split.rows[:: max(len(split) // SAMPLED, 1)], split.images
    if not isinstance(images, Photos):
        return images[rows].tobytes()
    mark = images.digest if isinstance(images, PackedPhotos) else getattr(images, "byte_count", int)
    return ascii([(Path(images.name(row)).name, mark(row)) for row in rows.tolist()]).encode()
