"""Telling a re-saved or resized copy of an image from another image that only looks like it.

An image's signature is its thumbnail. Two images are copies when their thumbnails differ nowhere by more than
compression and resampling explain, and when they are also much closer to each other than to their other neighbours.
The first rule keeps apart images that differ in one spot, and the second those that differ only in faint noise.
"""

import numpy as np
from PIL import Image

from cropmill.augment.random import Array
from cropmill.data.decoding.photos import Patch, Photos
from cropmill.data.decoding.pixels import image_of
from cropmill.data.decoding.resizing import SHRINKS

SIDE, COLOUR_SIDE = 32, 8
SIGNATURE = np.dtype(
    [("gray", "u1", (SIDE, SIDE)), ("colour", "u1", (2, COLOUR_SIDE, COLOUR_SIDE)), ("size", "<u4", 2)]
)
NEIGHBOURS = 12  # also the most copies of one image that are recognised, not counting identical files
AXES = 10  # principal components, in which neighbours are looked for
AT_ONCE = 1024


def signature_of(photos: Photos, index: int) -> Array:
    height, width = photos.size(index)
    shrink = next((shrink for shrink in SHRINKS if min(height, width) >= 4 * SIDE * shrink), 1)
    return signature_from(photos.read(index, (0, 0, height, width), shrink), (height, width))


def signature_from(whole: Patch, size: tuple[int, ...]) -> Array:
    (words, top, left, scale), (height, width) = whole, size
    box = tuple(edge / scale for edge in (-left, -top, width - left, height - top))
    small = image_of(words).resize((SIDE, SIDE), Image.Resampling.BILINEAR, box).convert("RGB")  # type: ignore[arg-type]
    colour = np.asarray(small.reduce(SIDE // COLOUR_SIDE).convert("YCbCr"))[..., 1:].transpose(2, 0, 1)
    return np.array((np.asarray(small.convert("L")), colour, (height, width)), SIGNATURE)


def copy_pairs(signatures: Array) -> Array:
    """(n, 2): the places of images that are copies of each other."""
    pairs = [np.zeros((0, 2), np.int64)]
    if len(signatures) < 2:
        return pairs[0]
    neighbours = _neighbours(signatures)
    for start in range(0, len(signatures), AT_ONCE):
        others = neighbours[start : start + AT_ONCE]
        own = np.arange(start, start + len(others))
        gaps = signatures["gray"][others].astype(np.float32) - signatures["gray"][own, None]
        distances = np.sqrt(np.einsum("nkyx,nkyx->nk", gaps, gaps)) / SIDE  # in levels
        usual = distances.max(1, keepdims=True) if len(signatures) > NEIGHBOURS else np.inf
        # Rounding the thumbnails adds about a third of a level, which matters only where all images are that alike.
        rows, columns = np.nonzero(
            (distances <= np.minimum(0.3 * usual + 0.35, 0.7 * usual)) & (others != own[:, None])
        )
        close = np.stack([own[rows], others[rows, columns]], 1)
        pairs.append(close[_differ_as_copies_do(signatures[close[:, 0]], signatures[close[:, 1]])])
    return np.concatenate(pairs)


def _neighbours(signatures: Array) -> Array:
    """Each image itself and its nearest others, roughly. The tree takes about n log n steps."""
    from scipy.spatial import KDTree

    def points(some: Array) -> Array:
        coarse = some["gray"].reshape(-1, SIDE // 2, 2, SIDE // 2, 2).sum((2, 4), dtype=np.float64)
        return np.hstack([coarse.reshape(len(some), -1), 8.0 * some["colour"].reshape(len(some), -1)])

    sample = points(signatures[:: max(len(signatures) // 2048, 1)])
    sample -= sample.mean(0)
    axes = np.linalg.eigh(sample.T @ sample)[1][:, -AXES:]
    projected = np.vstack([points(signatures[at : at + AT_ONCE]) @ axes for at in range(0, len(signatures), AT_ONCE)])
    return KDTree(projected).query(projected, min(NEIGHBOURS + 1, len(signatures)), eps=2)[1]


def _differ_as_copies_do(first: Array, second: Array) -> Array:
    """Flat areas change by a few levels, and edges by more, above all in a resize.

    The thumbnail of a large image averages compression's noise away, and that of a small one can't.
    """
    noise = np.minimum(SIDE / np.minimum(first["size"].min(1), second["size"].min(1)), 1) ** 1.5
    resized = (first["size"] != second["size"]).any(1)
    in_gray = _within(first["gray"], second["gray"], 3 + resized + 24 * noise, 0.08 + 0.17 * resized + 0.15 * noise)
    overall = np.square(first["gray"].astype(np.float32) - second["gray"]).mean((1, 2)) ** 0.5
    return (
        (overall <= 2 + 4 * resized + 7 * noise)
        & in_gray
        & _within(first["colour"], second["colour"], 5 + 16 * noise, 0.3)
    )


def _within(first: Array, second: Array, levels: Array | float, edge_share: Array | float) -> Array:
    """Whether no pixel differs by more than `levels` plus a share of the contrast that both images have around it."""
    from scipy.ndimage import morphological_gradient

    around = (1,) * (first.ndim - 2) + (3, 3)
    contrast = np.minimum(morphological_gradient(first, around), morphological_gradient(second, around))
    excess = np.abs(first.astype(np.int16) - second).T - np.float32(edge_share) * contrast.T - levels
    return (excess <= 0).all(tuple(range(first.ndim - 1)))
