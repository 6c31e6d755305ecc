"""Segmentation masks that lie among a folder's images, and would be trained on as if they were photos."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, permutations
from pathlib import Path

import numpy as np

from cropmill.data.decoding.files import Files
from cropmill.data.decoding.photos import UnreadableError
from cropmill.data.globs import Globs
from cropmill.data.labels.table import setting
from cropmill.data.sources.listing import MASK_WORDS
from cropmill.data.split import Split
from cropmill.errors import UserError

IN_NAME = re.compile(rf"([-_. ](?:{MASK_WORDS}))([-_ ]?\d+)?$|^((?:{MASK_WORDS})[-_. ])", re.IGNORECASE)
AS_FOLDER = re.compile(rf"(?:^|(?<=/))((?:[^/]*[-_ ])?(?:{MASK_WORDS}))(?=/)", re.IGNORECASE)
LOOKED_AT = 12  # pairs of each kind
FLAT = 0.8  # the share of a mask's pixels that its commonest values have, at least
COMMONEST = 8

Pair = tuple[
    int, int, str, bool
]  # the rows of an image and of its mask, a glob for such, and whether its name is proof


def refuse_masks(split: Split, globs: Globs) -> None:
    """A table lists only what its author meant, and `data.include=*` says that all files are meant."""
    files = split.images
    if not isinstance(files, Files) or split.tables or "*" in globs.include:
        return
    kinds = defaultdict(list)
    for pair in _pairs(files, split.rows.tolist()):
        kinds[pair[2]].append(pair)
    found = []
    for pairs in kinds.values():
        tried = pairs[:: max(len(pairs) // LOOKED_AT, 1)]
        masks = [
            pair
            for pair in tried
            if pair[3] or _flatness(files, pair[1]) >= max(FLAT, _flatness(files, pair[0]) + 0.05)
        ]
        found += masks[:1] if len(masks) > len(tried) / 2 else []
    if found:
        excluded = [*globs.exclude, *(pair[2] for pair in found)]
        advice = setting("data.exclude", excluded[0] if len(excluded) == 1 else f"[{','.join(excluded)}]")
        raise UserError(
            f"{files.name(found[0][1])} looks like the segmentation mask of {Path(files.name(found[0][0])).name}. "
            f"To leave such files out, set {advice}. If they are images to classify, set 'data.include=*'."
        )


def _pairs(files: Files, rows: list[int]) -> Iterator[Pair]:
    """x.jpg with x_mask.png, with x.png, or with masks/x.png."""
    by_stem, by_name, named = defaultdict(list), {}, []
    for row in rows:
        stem, _, suffix = files.relative_name(row).rpartition(".")
        folder, _, name = stem.rpartition("/")
        by_stem[stem].append((row, suffix))
        in_folder, in_name = AS_FOLDER.search(stem), IN_NAME.search(name)
        if in_folder or in_name:
            named.append((row, folder, name, in_folder, in_name))
        if not in_folder:
            by_name[name] = row
    for alike in by_stem.values():
        for (row, _), (other, suffix) in islice(permutations(alike, 2), 6):
            yield row, other, f"*.{suffix}", False
    for row, folder, name, in_folder, in_name in named:
        bare = IN_NAME.sub("", name)
        if in_folder and bare in by_name:
            yield by_name[bare], row, f"{in_folder[1]}/*", False
        elif in_name and (beside := by_stem.get(f"{folder}/{bare}".lstrip("/"))):
            glob = f"*{in_name[1]}{'*' if in_name[2] else '.*'}" if in_name[1] else f"{in_name[3]}*.*"
            yield beside[0][0], row, glob, "mask" in in_name[0].lower() or "seg" in in_name[0].lower()


def _flatness(files: Files, row: int) -> float:
    with suppress(UnreadableError):  # reported with the damaged
        words = files.whole(row)
        step = max(min(words.shape) // 128, 1)
        counts = np.unique(words[::step, ::step] & 0xFFFFFF, return_counts=True)[1]
        return float(np.sort(counts)[-COMMONEST:].sum() / counts.sum())
    return 0.0
