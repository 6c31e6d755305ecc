"""A table with a row for each image, or one such table for each split."""

import re
from pathlib import Path
from typing import Literal

from cropmill.data.globs import Globs
from cropmill.data.labels.columns import LABEL_KEY, Columns, LabelColumn, SplitColumn
from cropmill.data.labels.finder import Tree, finder_for
from cropmill.data.labels.label_files import open_table, split_tables, unused_tables
from cropmill.data.labels.rows import Row, is_unlabelled, refuse_gaps, rows_of, split_of, with_files
from cropmill.data.labels.table import MissingColumnError, Table
from cropmill.data.sources.split_names import split_called, split_in
from cropmill.data.split import Split
from cropmill.errors import UserError


def csv(
    root: Path,
    split: str,
    on_error: str = "raise",
    multi_label: bool = False,
    globs: Globs | None = None,
    label_file: str | None = None,
    path_column: str | None = None,
    label_column: LabelColumn = None,
    split_column: SplitColumn = None,
    group_column: str | None = None,
    image_folder: str | dict[Literal["train", "val", "test"], str] | None = None,
) -> Split | None:
    if not root.exists():
        raise UserError(f"data.root is {root}, which doesn't exist. Set it to the table, or to the folder that has it.")
    if root.is_file() and label_file:
        raise UserError(f"data.root is the table {root}, so data.label_file would have no effect. Leave it out.")
    columns, tree = Columns(path_column, label_column, split_column, group_column), Tree(_folder_of(root), globs)
    tables = {"train": root} if root.is_file() else split_tables(root, label_file, columns, tree)
    if not tables:
        raise UserError(
            f"{root} has no train.csv, and no other table for each split. "
            "Set data.root to the table or, for a folder of each class, use data=folder."
        )
    files, used, notes, trains_header = list[Row](), list[Path](), list[str](), None
    for own, path in tables.items():
        home = tree if path.parent == tree.root or label_file else Tree(path.parent, globs)
        table, place = open_table(path, columns, home)
        trains_header = trains_header or table.header
        marks = None if split_in(path.stem) or split_column is not None else _splits_by_folder(table, place)
        infers = own != "test" or table.header == trains_header
        rows = _rows(table, place, columns, own, split, notes, infers, marks)
        if rows is None or (split == "test" and is_unlabelled(rows)):
            notes.append(f"{path} has no labels for the test split, so that isn't scored")
        elif rows:
            refuse_gaps(table, rows, multi_label)
            lies_in = (split_in(root.stem) if root.is_file() and not rows[0].split else None) or split
            finder = finder_for(home, lies_in, image_folder, [row.name for row in rows])  # type: ignore[arg-type]
            found = with_files(table, rows, finder.find, home.root, on_error == "skip" and split == "train")
            files += (
                found if home is tree else [row._replace(name=str(home.root.absolute() / row.name)) for row in found]
            )
            used.append(path)
    if split in tables and split != "train" and not (files or notes):
        notes.append(f"{tables[split]} has no rows of the {split} split")
    if split == "train" and "train" in tables and not root.is_file():
        for path in unused_tables(tables["train"].parent, list(tables.values()))[:3]:
            notes.append(f"{path} isn't used. For it to be a split, name it like {tables['train'].name}")
    if not (files or notes or split in tables):
        return None
    origin = str(tables[split]) if split in tables else f"{next(iter(used or tables.values()))} ({split})"
    return split_of(tree.root, files, origin, list(tables.values()), notes)


def _folder_of(root: Path) -> Path:
    return root.parent if root.is_file() else root


def _splits_by_folder(table: Table, place: int) -> list[str] | None:
    """Where one table lists both train/1.jpg and test/1.jpg."""

    def split_of_path(path: object) -> str:
        return next(filter(None, map(split_called, re.split(r"[/\\]", str(path))[-2::-1])), "")

    if not all(split_of_path(row[place]) for row in table.firsts):
        return None
    marks = list(map(split_of_path, table.columns[place]))
    return marks if all(marks) and len(set(marks)) > 1 else None


def _rows(
    table: Table,
    place: int,
    columns: Columns,
    own: str,
    split: str,
    notes: list[str],
    infers: bool,
    marks: list[str] | None,
) -> list[Row] | None:
    """Those of `split`. A row is in its table's `own` split, unless it says otherwise. None if there are no labels."""
    try:
        if own != split and not marks and not columns.split_places(table, [place]):
            return []
        labels = columns.read(table, place, infers)
    except MissingColumnError as error:
        if error.key == "data.split_column" and own != "train":
            return _rows(table, place, columns._replace(split=False), own, split, notes, infers, marks)
        if own == "test" and error.key == LABEL_KEY:
            return None if split == "test" else []
        raise
    labels = labels._replace(splits=labels.splits or marks)
    rows = [row for row in rows_of(table.columns[place], labels) if (row.split or own) == split]
    notes += labels.notes if rows else ()
    return rows
