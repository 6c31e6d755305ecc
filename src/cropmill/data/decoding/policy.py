"""Choosing one pixel policy for a set of images, from a sample of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cropmill.augment.pixel_policy import PixelPolicy, ValueRange
from cropmill.augment.random import Array, keys_of, mix
from cropmill.data.dataset import CHECKED_UP_TO
from cropmill.data.decoding.encoded import EncodedPhotos
from cropmill.data.decoding.photos import Trait, UnreadableError
from cropmill.data.split import Split
from cropmill.data.threads import in_parallel

HEADERS = 5000  # of a split that is too large to have had them all checked
GLANCED_AT = 8  # of remote shards, whose others are looked at only if these are deep or transparent
NEED_A_POLICY = Trait.DEEP | Trait.TRANSPARENT
DECODED = 256
STRAY_SHARE = 1e-4  # of an image's values at each end, such as hot pixels
MARKER_GAP = 4  # a value that lies this many times an image's whole spread away from it marks missing data
BACKGROUNDS = (255, 0, 128)
LEAST_CONTRAST = 24  # levels between a drawing and its background, on average


def settle_policy(splits: Sequence[Split], policy: PixelPolicy, threads: int) -> tuple[PixelPolicy, list[str]]:
    """Fill in what `policy` leaves open from the first split that needs it, and have all the splits adopt it.

    Also gives a line about each choice that matters for these images.
    """
    notes: dict[Trait, str] = {}
    for split in splits:
        photos = split.photos
        photos.adopt(policy)
        if not isinstance(photos, EncodedPhotos):
            continue
        rows = split.rows if len(split) <= CHECKED_UP_TO else np.array(_some(split.rows, HEADERS))
        is_unread = photos.is_remote and photos.are_shards  # a pack's index has all the traits
        if is_unread and not (_traits_of(photos, split.rows[:GLANCED_AT], threads) & NEED_A_POLICY).any():
            continue
        traits = _traits_of(photos, rows, threads)
        if deep := _some(rows[traits & Trait.DEEP > 0]):
            policy = replace(policy, value_range=policy.value_range or _value_range(photos, deep, threads))
            photos.adopt(policy)
            ends = "0 to 65535, or 0 to 1 for floats,"
            if isinstance(policy.value_range, tuple):
                ends = " to ".join(f"{end:.0f}" if abs(end) > 1e5 else f"{end:.6g}" for end in policy.value_range)
            notes[Trait.DEEP] = f"in images of more than 8 bits, {ends} becomes black to white (data.value_range)"
        if clear := _some(rows[traits & Trait.TRANSPARENT > 0]):
            level = _background(photos, clear, threads) if policy.background is None else policy.background
            policy = replace(policy, background=level)
            if level != 255:
                notes[Trait.TRANSPARENT] = f"transparent pixels become the gray level {level} (data.background)"
    for split in splits:
        split.photos.adopt(policy)
    return policy, list(notes.values())


def _traits_of(photos: EncodedPhotos, rows: Array, threads: int) -> Array:
    readers = photos.readers(threads) if len(rows) > GLANCED_AT and photos.are_shards else threads
    return np.fromiter(
        in_parallel(partial(_traits, photos), rows.tolist(), readers, chunk=4 if photos.is_remote else 32), np.int64
    )


def _traits(photos: EncodedPhotos, row: int) -> int:
    try:
        return photos.traits(row)
    except UnreadableError:  # whoever needs the image reports it
        return 0


def _some(rows: Array, count: int = DECODED) -> list[int]:
    return rows[mix(keys_of(6), rows).argsort()[:count]].tolist()


def _value_range(photos: EncodedPhotos, rows: Sequence[int], threads: int) -> ValueRange | None:
    def extremes(row: int) -> tuple[bool, float, float] | None:
        try:
            values = photos.samples(row).values.ravel()
        except UnreadableError:
            return None
        ends = None if values.dtype == np.uint8 else _extremes(values)
        return ends and (values.dtype.kind == "f", *ends)

    found = np.array([ends for ends in in_parallel(extremes, rows, threads, chunk=4) if ends])
    if not len(found):
        return None
    floats, low, high = found[:, 0] > 0, float(found[:, 1].min()), float(found[:, 2].max())
    if 0 < floats.sum() < len(floats) and low >= 0 and found[floats, 2].max() <= 1:
        return "full"  # no one range suits both kinds
    # Images that use most of a sensor's range, or of 0 to 1, get that range, so that more of them don't change it.
    for top in (2.0**bits - 1 for bits in ((1, 8) if floats.any() else (8, 10, 12, 14, 16))):
        if low >= 0 and high - low >= 0.75 * top and high <= top:
            return 0.0, top
    return low, high if high > low else low + 1


def _extremes(values: Array) -> tuple[float, float] | None:
    """One image's lowest and highest value, without stray pixels and markers such as -9999."""
    values = values[np.isfinite(values)].astype(np.float64) if values.dtype.kind == "f" else values
    if not len(values):
        return None
    low, high = float(values.min()), float(values.max())
    inner = values[(values > low) & (values < high)]
    if len(inner) > len(values) // 20 and (spread := float(inner.max()) - float(inner.min())):
        gap = MARKER_GAP * spread
        values = values[(values >= float(inner.min()) - gap) & (values <= float(inner.max()) + gap)]
    stray = int(len(values) * STRAY_SHARE)
    low, high = np.partition(values, [stray, -1 - stray])[[stray, -1 - stray]].tolist()
    return low, high


def _background(photos: EncodedPhotos, rows: Sequence[int], threads: int) -> int:
    """The first of white, black and gray on which the fewest images vanish."""

    def vanishes(row: int) -> list[bool]:
        try:
            rgba = np.asarray(photos.with_alpha(row))
        except UnreadableError:
            return [False] * len(BACKGROUNDS)
        step = max(min(rgba.shape[:2]) // 256, 1)
        rgb, alpha = rgba[::step, ::step, :3].astype(int), rgba[::step, ::step, 3].astype(int)
        contrasts = ((np.abs(rgb - level).max(2) * alpha).sum() for level in BACKGROUNDS)
        return [bool(alpha.min() < 255 and contrast < LEAST_CONTRAST * alpha.sum()) for contrast in contrasts]

    return BACKGROUNDS[np.sum(list(in_parallel(vanishes, rows, threads, chunk=4)), 0).argmin()]
