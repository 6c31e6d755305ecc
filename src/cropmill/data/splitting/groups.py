"""Groups that the user names, such as patients, whose images are never split up."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cropmill.augment.random import Array
from cropmill.data.decoding.encoded import EncodedPhotos
from cropmill.data.split import Split, class_name
from cropmill.errors import UserError


def grouped_by(pattern: str, split: Split, root: Path | str) -> Split:
    """An image's group is what the pattern's parentheses capture of its path under `root`, or else its whole match."""
    if split.groups is not None:
        raise UserError(
            f"{split.origin} has groups already. Give data.group_column or data.group_pattern, and not both."
        )
    if not isinstance(split.images, EncodedPhotos):
        raise UserError(f"data.group_pattern needs paths, and the images of {split.origin} have none. Leave it out.")
    search, groups = re.compile(pattern).search, [""] * len(split.labels)
    for row, path in zip(split.rows.tolist(), split.paths_under(root), strict=True):
        found = search(path)
        groups[row] = "/".join(filter(None, found.groups() or [found[0]])) if found else ""
        if not groups[row]:
            raise UserError(f"data.group_pattern '{pattern}' finds nothing in '{path}'. It must match every image.")
    return replace(split, groups=groups)


def names_in(split: Split) -> list[str]:
    """Of the images in use. 'P07' is 'p07', and '7' is '07' and '7.0': taking two groups for one leaks nothing."""
    assert split.groups is not None
    plain = {name: class_name(str(name)).casefold() for name in set(split.groups)}
    plain = {name: re.sub(r"^0*(\d+?)(?:[.,]0+)?$", r"\1", own) for name, own in plain.items()}
    return [plain[split.groups[row]] for row in split.rows.tolist()]


def joined(copies: Array, names: Sequence[str]) -> Array:
    """A number for each image, shared by those that a chain of copies and common names links."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    copies = np.unique(copies, return_inverse=True)[1]
    named = np.unique(names, return_inverse=True)[1] + copies.max() + 1
    links = coo_array((np.ones(len(named), bool), (copies, named)), shape=(named.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][copies]
