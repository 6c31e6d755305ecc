"""A folder for each class, with or without train/, val/ and test/ above them; or a label file beside the images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from cropmill.data.globs import Globs
from cropmill.data.labels.beside import LabelledFolder
from cropmill.data.labels.columns import Columns, LabelColumn, SplitColumn
from cropmill.data.labels.finder import Tree
from cropmill.data.labels.label_files import is_list, text_files_in, unused_tables
from cropmill.data.sources.csv import csv
from cropmill.data.sources.layout import classes_hold_splits, split_folders_in
from cropmill.data.sources.listing import class_folders, has_class_folders, subfolders
from cropmill.data.sources.split_names import split_called, split_in
from cropmill.data.split import Split
from cropmill.errors import UserError

HEAPS = ("images", "imgs", "unknown", "unlabeled", "unlabelled")


def folder(
    root: Path,
    split: str,
    on_error: str = "raise",
    multi_label: bool = False,
    globs: Globs | None = None,
    split_folders: Literal[False] | dict[Literal["train", "val", "test"], str] | None = None,
    label_file: Literal[False] | str | None = None,
    path_column: str | None = None,
    label_column: LabelColumn = None,
    split_column: SplitColumn = None,
    group_column: str | None = None,
) -> Split | None:
    columns = Columns(path_column, label_column, split_column, group_column)
    named = [key for key, name in zip(("path", "label", "split", "group"), columns, strict=True) if name]
    if label_file is False and named:
        remedy = "Use data.group_pattern" if group_column else "Leave one out"
        raise UserError(
            f"data.{named[0]}_column names a column of the label file, but data.label_file is false. {remedy}."
        )
    if label_file is not False and split_folders is None and _is_for_csv(root, label_file):
        return csv(root, split, on_error, multi_label, globs, label_file, *columns)
    top = _past_excluded(root, root, globs)
    places = split_folders_in(top, split_folders)  # type: ignore[arg-type]
    places = {name: _past_excluded(own, root, globs) for name, own in places.items()}
    if places and split not in places:
        return None
    if not (places or named) and split_folders is None and classes_hold_splits(top):
        found = class_folders(top, keeps=lambda path: (split_called(path.partition("/")[0]) or "train") == split)
        return replace(found, origin=f"{top} ({split})") if len(found) else None
    place = places.get(split, top)
    labelled = (
        None
        if label_file is False
        else LabelledFolder.find(root, places or {split: top}, split, label_file, columns, globs)
    )
    if labelled:
        own = labelled.split(split, bool(places), on_error == "skip" and split == "train", multi_label)
    elif named and split != "test":
        raise UserError(f"data.{named[0]}_column is set, but no label file in {place} has it. Set data.label_file.")
    else:
        own = class_folders(place) if places or split == "train" else None
    if own and split == "test" and not labelled and _is_a_heap(own, places.get("train")):
        return replace(own, rows=own.rows[:0], notes=[f"{place} has no labels, so it isn't scored"])
    if own and not places and label_file is None:
        _refuse_lists_of_splits(root, own.tables)
    used = {own.relative_to(top).parts[0] for own in places.values() if own.is_relative_to(top) and own != top}
    if own is not None and split == "train" and places and (others := set(subfolders(top, True)) - used):
        own.notes = [*own.notes, f"{top}: skipped the folder(s) beside the splits: {', '.join(sorted(others))}"]
    return own


def _is_for_csv(root: Path, label_file: str | None) -> bool:
    """A table itself, or a train.csv or the like where folders can't give the classes."""
    if not root.is_dir() or "/" in (label_file or ""):
        return root.is_file() or root.is_dir()
    named = {split_in(path.stem) for path in text_files_in(root)}
    if "train" not in named:
        return False
    folders = subfolders(root)
    flat = [name for name in folders if not has_class_folders(root / name)]
    are_all_heaps = flat == folders and all(split_in(name) or name.lower() == "images" for name in folders)
    return not has_class_folders(root) or are_all_heaps or ("val" in named and "val" in map(split_in, flat))


def _refuse_lists_of_splits(root: Path, used: Sequence[Path]) -> None:
    """Or their images would be trained on."""
    for path in unused_tables(root, used):
        if is_list(path, Columns(), Tree(root)):
            raise UserError(
                f"{path} lists images as {split_in(path.stem)}, and the folders beside it have no splits. To go by the "
                "tables, set data=csv. To train on all the folders hold, set data.label_file=false."
            )


def _is_a_heap(test: Split, train: Path | None) -> bool:
    """Unlabelled images in one folder, such as test/images, which is no class of train's."""
    name = test.classes[0]
    is_plain = name.lower() in HEAPS or bool(split_in(name))
    return len(test.classes) == 1 and is_plain and train is not None and not (train / name).exists()


def _past_excluded(place: Path, root: Path, globs: Globs | None) -> Path:
    """With masks/ excluded, the images/ beside it is what holds the classes."""
    names = subfolders(place) if globs else []
    kept = [name for name in names if globs and not globs.excludes_folder((place / name).relative_to(root))]
    return (
        place / kept[0]
        if len(kept) == 1 < len(names) and not split_in(kept[0]) and subfolders(place / kept[0])
        else place
    )
