"""train.csv, and perhaps val.csv and test.csv, each with a column of image paths and a column of labels."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Literal

from cropmill.data.sources.finder import Finder
from cropmill.data.sources.labels import LabelColumns, Row, labelled_files, split_of
from cropmill.data.sources.listing import one_of, subfolders
from cropmill.data.sources.split_names import SPLIT_NAMES, split_in
from cropmill.data.sources.table import MissingColumnError
from cropmill.data.split import Split
from cropmill.errors import UserError


def csv(
    root: Path,
    split: str,
    on_error: str = "raise",
    path_column: str | None = None,
    label_column: str | None = None,
    split_column: Literal[False] | str | None = None,
    group_column: str | None = None,
    image_folder: str | dict[Literal["train", "val", "test"], str] | None = None,
) -> Split | None:
    if not root.is_dir():
        raise UserError(f"data.root is {root}, which isn't a folder. Set it to the folder that holds train.csv.")
    present = [path.name for path in root.iterdir()]
    named = {own: one_of(root, present, [f"{name}.csv" for name in names]) for own, names in SPLIT_NAMES.items()}
    tables = {own: table for own, table in named.items() if table}
    if not tables:
        raise UserError(f"{root} has no train.csv. Give your table that name, or correct data.root.")
    columns, files, used, notes = LabelColumns(path_column, label_column, split_column, group_column), [], [], []
    finder = Finder(root, [])
    for own, table in tables.items():
        rows = _rows(table, columns, own, split)
        if rows is None or (split == "test" and rows and not any(row.label for row in rows)):
            notes.append(f"{table} has no labels for the test split, so that isn't scored")
        elif rows:
            finder = finder.within(_folders(root, finder, split, image_folder, rows[0].name))
            skips = on_error == "skip" and split == "train"
            files += labelled_files(table, rows, finder.find, root, skips)
            used.append(table)
    if split in tables and split != "train" and not (files or notes):
        notes.append(f"{tables[split]} has no rows of the {split} split")
    if not (files or notes or split in tables):
        return None
    origin = str(tables[split]) if split in tables else f"{next(iter(used or tables.values()))} ({split})"
    return replace(split_of(root, files, origin, list(tables.values())), notes=notes)


def _rows(table: Path, columns: LabelColumns, own: str, split: str) -> list[Row] | None:
    """Those of `split`. A row is in its table's `own` split, unless it says otherwise. None if there are no labels."""
    try:
        return [row for row in columns.rows(table, only_if_marked=own != split) if (row.split or own) == split]
    except MissingColumnError as error:
        if error.column.key == "data.split_column" and own != "train":
            return _rows(table, columns._replace(split=False), own, split)
        if own == "test" and error.column.key == "data.label_column":
            return None if split == "test" else []
        raise


def _folders(root: Path, finder: Finder, split: str, given: str | Mapping | None, example: str) -> list[str]:
    """Where to look for a split's images. If a folder of its own has the `example`, no other split's is looked in."""
    if isinstance(given, Mapping):
        return [given[split]] if split in given else _folders(root, finder, split, given.get("train"), example)

    def holding(folders: list[str]) -> list[str]:
        return [folder for folder in folders if finder.within([folder]).find(example, str(root))]

    def usual(own: str) -> list[str]:
        names = [f"{name}{end}" for name in SPLIT_NAMES[own] for end in ("", "_images")]
        return [*names, *(f"{given or 'images'}/{name}" for name in SPLIT_NAMES[own])]

    def named_for(own: str) -> list[str]:
        """Such as cars_test or cars_test/cars_test: in the root, or where data.image_folder names another split."""
        parts = PurePosixPath(given or "").parts
        at = next((n for n, part in reversed(list(enumerate(parts))) if split_in(part)), None)
        while at and parts[at - 1] == parts[at]:
            at -= 1
        above = parts[:at] if at is not None else ()
        below = [part for part in parts[at:] if not split_in(part)] if at is not None else []
        beside = [name for name in subfolders(root.joinpath(*above), among_images=True) if split_in(name) == own]
        found = holding([str(PurePosixPath(*above, *[name] * n, *below)) for name in beside for n in (1, 2)])
        if len(found) > 1:
            raise UserError(
                f"both {root / found[0]} and {root / found[1]} have '{example}'. "
                "Name each split's folder, as in 'data.image_folder={train:<folder>,test:<folder>}'."
            )
        return found

    if given:
        said = split_in(PurePosixPath(given).name) or split_in(given)
        if said == split or (split == "train" and not said and holding([given])):
            return [given]
        return holding(usual(split)) or named_for(split) or [given]
    shared = ["", "images"]
    if split == "train":
        ordinary = ["", *usual("train"), "images"]
        return ordinary if holding(ordinary) else named_for("train") + ordinary
    if own := holding(usual(split)) or ([] if holding(shared) else named_for(split)):
        return own + shared
    return usual(split) + _folders(root, finder, "train", None, example)
