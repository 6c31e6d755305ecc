"""Which of a folder's files are tables of labels, and of which splits."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from cropmill.data.labels.columns import Columns
from cropmill.data.labels.finder import Tree
from cropmill.data.labels.table import MissingColumnError, Table, setting
from cropmill.data.labels.text import SUFFIXES, has_image_suffix, read_table
from cropmill.data.sources.listing import is_hidden, subfolders
from cropmill.data.sources.split_names import SPLIT_NAMES, split_called, split_in
from cropmill.errors import UserError, some

MEANT = ("metadata", "labels", "_classes")  # files with these names are nothing else
NOT_LABELS = re.compile("submission|prediction", re.IGNORECASE)
MOST_TABLES = 50  # a folder with more has one for each image


def text_files_in(folder: Path) -> list[Path]:
    found = [own for own in folder.iterdir() if own.suffix.lower() in SUFFIXES and not is_hidden(own.name)]
    found = [own for own in found if own.is_file() and not NOT_LABELS.search(own.stem)]
    return sorted(own for own in found if len(found) <= MOST_TABLES or is_meant(own) or split_called(own.stem))


def is_meant(path: Path) -> bool:
    return path.stem.lower() in MEANT


def open_table(path: Path, columns: Columns, tree: Tree | None) -> tuple[Table, int]:
    """With the place of its paths. A `tree` lets it be known by names that have no suffix."""
    wanted = [columns.for_paths, *columns.for_labels, *columns.for_others]
    return read_table(path, wanted, tree.is_image if tree else has_image_suffix)


def is_of_predictions(path: Path) -> bool:
    """Whether `cropmill predict` wrote it."""
    with path.open("rb") as file:
        return b"probability" in file.readline(1 << 16)


def split_tables(root: Path, given: str | None, columns: Columns, tree: Tree) -> dict[str, Path]:
    """Each split's table: in `root`, or else in each split's folder."""
    if given and not (root / given).is_file():
        raise UserError(f"data.label_file is '{given}', which isn't in {root}. Correct it.")
    if tables := _family(root, given, columns, tree):
        return tables
    folders = {split: root / name for name in subfolders(root, among_images=True) if (split := split_called(name))}
    for split in filter(folders.__contains__, SPLIT_NAMES):
        if own := _family(folders[split], None, columns, Tree(folders[split])):
            tables[split] = own.get(split) or next(iter(own.values()))
        elif split == "train" or len(subfolders(folders[split])) > 1:  # its folders label it
            return {}
    return tables


def unused_tables(folder: Path, used: Collection[Path]) -> list[Path]:
    """Those that are named for val or test."""
    return [path for path in text_files_in(folder) if split_in(path.stem) in ("val", "test") and path not in used]


def _family(folder: Path, given: str | None, columns: Columns, tree: Tree) -> dict[str, Path]:
    """Tables belong together if their names differ only in the split, as train_list.txt and val_list.txt do."""
    families, chosen = defaultdict(list), folder / (given or "train.csv")
    for path in dict.fromkeys([*text_files_in(chosen.parent), *[chosen] * bool(given)]):
        families[_pattern(path)].append(path)
    if _pattern(chosen) not in families:
        families = {key: paths for key, paths in families.items() if any(is_list(p, columns, tree) for p in paths)} or (
            families if len(families) == 1 else {}  # type: ignore[assignment]
        )
        ranks = {key: max((split_in(p.stem) == "train", is_meant(p)) for p in paths) for key, paths in families.items()}
        best = [families[key][-1] for key, rank in ranks.items() if rank == max(ranks.values())]
        if len(best) > 1:
            raise several_tables(folder, best)
        if not best:
            return {}
        chosen = best[0]
    return _by_split(families[_pattern(chosen)], chosen if given else None)


def several_tables(folder: Path, paths: list[Path]) -> UserError:
    return UserError(
        f"{folder} has several tables that could hold the labels: {some([path.name for path in paths], 6)}. "
        f"Choose one, as in {setting('data.label_file', paths[0].name)}."
    )


def _pattern(path: Path) -> tuple[object, ...]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]", path.stem)
    return path.parent, path.suffix.lower(), *(word.lower() for word in words if not split_in(word))


def _by_split(paths: list[Path], given: Path | None) -> dict[str, Path]:
    found = {"train": given} if given else {}
    if given and split_in(given.stem) != "train":
        return found
    joint = [path for path in paths if re.search("train.?val", path.stem.lower())]  # VOC's, beside train and val
    if given in joint or (joint and sum(split_in(path.stem) == "train" for path in paths) == 1):
        paths = [path for path in paths if split_in(path.stem) != "val"]
    else:
        paths = [path for path in paths if path not in joint]
    for path in paths:
        split = split_in(path.stem) or "train"
        if found.setdefault(split, path) != path and not (given and split == "train"):
            raise UserError(
                f"{path.parent} has both '{found[split].name}' and '{path.name}', which mean the same. "
                "Merge them, or remove one."
            )
    return {split: found[split] for split in SPLIT_NAMES if split in found}


def is_list(path: Path, columns: Columns, tree: Tree) -> bool:
    """Whether it names images, with something beside each."""
    try:
        table, place = open_table(path, Columns(columns.path), tree)
        names = [str(row[place]) for row in table.firsts]
    except UserError as error:  # a faulty table is reported when it is read
        return not isinstance(error, MissingColumnError) and path.suffix.lower() in (".csv", ".tsv")
    is_of_images = any(map(has_image_suffix, names)) or any(map(tree.is_image, names))
    return len(table.header) > 1 and is_of_images and not is_of_predictions(path)
