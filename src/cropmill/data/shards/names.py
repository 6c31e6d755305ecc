"""Which shards make up each split, as their paths tell."""

import re
from collections import defaultdict
from collections.abc import Iterable

from cropmill.data.globs import Globs
from cropmill.data.labels.table import setting
from cropmill.data.sources.listing import is_hidden
from cropmill.data.sources.split_names import split_in
from cropmill.errors import UserError, some

NUMBERING = re.compile(r"(?<![a-z])[0-9a-f]{8}(-?[0-9a-f]{4})+(?![a-z])|\d+", re.IGNORECASE)
ONE_OF = re.compile(r"(\d+)-of-(\d+)")


def shards_by_split(
    paths: Iterable[str], suffixes: tuple[str, ...], globs: Globs | None, origin: object
) -> tuple[dict[str, list[str]], list[str]]:
    """Each split's paths, and notes. If none names a split, all are of train."""
    paths = [path for path in paths if path.lower().endswith(suffixes) and not any(map(is_hidden, path.split("/")))]
    kept, found = sorted(filter(globs.keeps, paths) if globs else paths), defaultdict(list)
    if not kept:
        because = " that data.include and data.exclude keep" if paths else ""
        raise UserError(f"{origin} has no {suffixes[0]} files{because}. Check data.root.")
    for path in kept:
        found[next(filter(None, map(split_in, reversed(path.split("/")))), "")].append(path)
    unnamed = found.pop("", [])
    if "train" not in found and unnamed:
        found["train"], unnamed = unnamed, []
    for own in found.values():
        if not (globs and globs.include):
            _refuse_mixture(own, origin)
        if not globs:
            _refuse_gaps(own, origin)
    notes = [f"{origin}: skipped {len(unnamed):,} shard(s) whose names are of no split: {some(unnamed)}"]
    return found, notes if unnamed else []


def _series(path: str) -> tuple[str, str]:
    """Its folder and its name, without what numbers it."""
    folder, _, name = path.rpartition("/")
    return re.sub(r"(?<=part)\d+|(?<==)[^/]*", "", folder), NUMBERING.sub("", name)


def _refuse_mixture(paths: list[str], origin: object) -> None:
    """A repository may hold the same images in several sizes or with other labels, each in a series of its own."""
    firsts = list({_series(path): path for path in reversed(paths)}.values())[::-1]
    if len(firsts) > 1:
        (folder, _), (other, _) = map(_series, firsts[:2])
        apart = next((part for part in folder.split("/") if part not in other.split("/")), None)
        glob = f"{apart}/*" if apart else re.sub(r"(\*\W*)+\*", "*", NUMBERING.sub("*", firsts[0].rpartition("/")[2]))
        glob = re.sub(r"(?i)train(ing)?", "*", glob).replace("**", "*")
        raise UserError(
            f"{origin} has several series of shards for one split: {some(firsts, 4)}. "
            f"Choose one, as in {setting('data.include', glob)}, or take all with 'data.include=*'."
        )


def _refuse_gaps(paths: list[str], origin: object) -> None:
    counted = [(path, found) for path in paths if (found := ONE_OF.search(path))]
    if counted and len(counted) < int(counted[0][1][2]):
        (path, first), numbers = counted[0], {int(found[1]) for _, found in counted}
        start = int(int(first[2]) in numbers)  # some count from 1
        lacking = next(n for n in range(start, start + len(numbers) + 1) if n not in numbers)
        name = f"{path[: first.start()]}{str(lacking).zfill(len(first[1]))}-of-{first[2]}"
        raise UserError(
            f"{origin} has {len(counted):,} of a split's {int(first[2]):,} shards, and lacks {name}. "
            "Fetch the rest or, to use those that are there, set 'data.include=*'."
        )
