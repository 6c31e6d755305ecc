"""ImageNet's 1,000 classes, named by their WordNet ids."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from cropmill.data.split import Split
from cropmill.errors import UserError


@cache
def devkit_order() -> tuple[str, ...]:
    """The order of the ILSVRC devkits' labels, from their map_clsloc.txt. Its first entry is label 1."""
    return tuple(files(__package__).joinpath("imagenet_devkit_order.txt").read_text().split())


@cache
def sorted_ids() -> tuple[str, ...]:
    """The order of our labels, and of every published model's outputs."""
    return tuple(sorted(devkit_order()))


def labelled_by(ids: Sequence[str], split: Split) -> Split:
    """A split whose classes are some of `ids`, with all of `ids` as its classes."""
    for name in sorted(set(split.classes) - set(ids)):
        raise UserError(
            f"{split.origin} has the class '{name}', which isn't one of this dataset's {len(ids):,} WordNet ids, "
            f"such as {ids[0]}. Remove it, or use data=folder."
        )
    return split.relabelled(ids)
