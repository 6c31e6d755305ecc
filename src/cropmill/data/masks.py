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

LAST_WORD = re.compile(r"[-_. ][^\W\d_]+([-_ ]?\d+)?$")
FIRST_WORD = re.compile(r"[^\W\d_]+[-_. ]")
IMAGE_WORD = re.compile(r"(?i)^(image|img|photo)[-_. ]|[-_. ](image|img|photo|sat|rgb)$")
PROOF = re.compile(r"(?i)[-_. ]?(masks?|segs?|segmentations?)[-_. \d]*")
AS_FOLDER = re.compile(rf"(?:^|(?<=/))((?:[^/]*[-_ ])?(?:{MASK_WORDS}))(?=/)", re.IGNORECASE)
KINDS, LOOKED_AT = 8, 12  # the commonest kinds of pair, and the pairs of each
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
    for pairs in sorted(kinds.values(), key=lambda own: (not own[0][3], -len(own)))[:KINDS]:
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
    """x.jpg with x.png, with masks/x.png, or with its name and one more word, as in x_mask.png."""
    by_stem, by_name, in_place, named = defaultdict(list), dict[str, int](), dict[tuple[str, str], int](), []
    for row in rows:
        stem, _, suffix = files.relative_name(row).rpartition(".")
        folder, _, name = stem.rpartition("/")
        by_stem[stem].append((row, suffix))
        in_folder = found[1] if (found := AS_FOLDER.search(stem)) else None
        named.append((row, folder, name, in_folder))
        for key in () if in_folder else (name, IMAGE_WORD.sub("", name)):
            by_name[key] = in_place[folder, key] = row
    for alike in by_stem.values():
        for (row, _), (other, suffix) in islice(permutations(alike, 2), 6):
            yield row, other, f"*.{suffix}", False
    for row, folder, name, in_folder in named:
        words = [word for word in (LAST_WORD.search(name), FIRST_WORD.match(name)) if word]
        bares = [name[: word.start()] + name[word.end() :] for word in words]
        if in_folder:
            yield from [(by_name[own], row, f"{in_folder}/*", False) for own in (name, *bares) if own in by_name][:1]
            continue
        for word, bare in zip(words, bares, strict=True):
            if (partner := in_place.get((folder, bare), by_name.get(bare, row))) != row:
                text = word[0].rstrip("-_ 0123456789")
                glob = f"*{text}{'.*' if text == word[0] else '*'}" if word.start() else f"{word[0]}*.*"
                yield partner, row, glob, (folder, bare) in in_place and bool(PROOF.fullmatch(word[0]))


def _flatness(files: Files, row: int) -> float:
    with suppress(UnreadableError):  # reported with the damaged
        words = files.whole(row)
        step = max(min(words.shape) // 128, 1)
        counts = np.unique(words[::step, ::step] & 0xFFFFFF, return_counts=True)[1]
        return float(np.sort(counts)[-COMMONEST:].sum() / counts.sum())
    return 0.0
