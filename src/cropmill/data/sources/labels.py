"""A table with a row for each image: its path, its label, and perhaps its split."""

from collections.abc import Callable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cropmill.data.decoding.files import Files
from cropmill.data.sources.split_names import split_called
from cropmill.data.sources.table import Column, Table, plain, read_table
from cropmill.data.split import Split, class_name
from cropmill.errors import UserError

PATH_NAMES = (
    ("path", "filepath", "image_path", "img_path", "paths", "filepaths", "relative_path"),
    (
        "filename", "file", "fname", "image", "img", "image_name", "img_name", "image_file", "photo", "filenames",
        "images",
    ),
    ("image_id", "img_id", "file_id"),
    ("id", "name", "id_code"),
)  # fmt: skip
LABEL_NAMES = (
    ("label", "labels", "class", "class_name", "label_name", "category", "target"),
    ("class_id", "label_id", "category_id", "class_index", "species", "breed", "tag", "y"),
)
SPLIT_COLUMNS = ("split", "datasplit", "partition")  # other columns are known by their values
YES_AND_NO = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
LOOKED_AT = 200  # rows, to see which columns could name splits


class Row(NamedTuple):
    number: int
    name: str
    label: str
    split: str | None  # if the table says
    group: str | None = None  # if one was asked for


class LabelColumns(NamedTuple):
    """What the user named. `split` may be False, for none."""

    path: str | None = None
    label: str | None = None
    split: str | bool | None = None
    group: str | None = None

    def open(self, path: Path) -> Table:
        columns = [
            Column("data.path_column", [[self.path]] if self.path else PATH_NAMES),
            Column("data.label_column", [[self.label]] if self.label else LABEL_NAMES),
        ]
        named = {"data.group_column": self.group, "data.split_column": self.split}
        return read_table(path, columns + [Column(key, [[str(name)]]) for key, name in named.items() if name])

    def rows(self, path: Path, only_if_marked: bool = False) -> list[Row]:
        """`only_if_marked` is for a caller that wants the rows only if they say which split they are in."""
        header, places, rows = self.open(path)
        firsts = list(islice(rows, LOOKED_AT))
        own = places[: 2 + bool(self.group)]
        candidates = places[len(own) :] or [
            place
            for place, title in enumerate(header)
            if self.split is None
            and place not in places
            and (plain(title) in SPLIT_COLUMNS or any(_mark(title, cells[place]) for _, cells in firsts))
        ]
        if only_if_marked and not candidates:
            return []
        kept = [(number, [cells[place] for place in (*own, *candidates)]) for number, cells in chain(firsts, rows)]
        columns = {header[place]: [cells[n] for _, cells in kept] for n, place in enumerate(candidates, len(own))}
        marks = _marks(path, columns, [number for number, _ in kept], is_named=bool(self.split))
        return [
            Row(number, cells[0], cells[1], mark, cells[2] if self.group else None)
            for (number, cells), mark in zip(kept, marks, strict=True)
        ]


def _mark(title: str, value: str) -> str | None:
    """The split that a cell names: outright, or by a yes or no under a title such as is_valid."""
    answer = YES_AND_NO.get(value.lower())
    if answer is None:
        return split_called(value)
    asked = split_called(plain(title).removeprefix("is").removesuffix("image"))
    return asked and (asked if answer else "test" if asked == "train" else "train")


def _marks(path: Path, columns: dict[str, list[str]], numbers: Sequence[int], is_named: bool) -> Sequence[str | None]:
    """Each row's split, from the one column that holds splits."""
    found = {}
    for title, values in columns.items():
        meanings = {value: _mark(title, value) for value in set(values)}
        splits = set(meanings.values()) - {None}
        names_splits = len(splits) > 1 or (
            splits - {"train"} and not any(v for v, mark in meanings.items() if not mark)
        )
        if is_named or plain(title) in SPLIT_COLUMNS or names_splits:
            found[title] = [meanings[value] for value in values]
    if len(found) > 1:
        first, second, *_ = found
        raise UserError(f"{path} has splits in both '{first}' and '{second}'. Choose one with data.split_column.")
    for title, marks in found.items():
        if None in marks:
            at = marks.index(None)
            raise UserError(
                f"{path}, row {numbers[at]}: '{title}' is '{columns[title][at]}', and not train, val or test. "
                "Correct it or, if that column doesn't name splits, set data.split_column=false."
            )
        return marks
    return [None] * len(numbers)


def labelled_files(
    table: Path, rows: Sequence[Row], find: Callable[[str, str], str | None], root: Path, skips: bool
) -> list[Row]:
    """The rows, each named by its file. With `skips`, a missing one stays, to be reported with the damaged."""
    found = []
    for row in rows:
        if not (row.name and row.label) or row.group == "":
            empty = "path" if not row.name else "group" if row.label else "label"
            raise UserError(f"{table}, row {row.number}: the {empty} is empty. Fill it in, or remove the row.")
        if (path := find(row.name, f"{table}, row {row.number}")) is None and not skips:
            raise UserError(
                f"{table}, row {row.number}: there is no file '{row.name}' in {root}. Correct the row, or name its "
                "folder with data=csv data.image_folder=<folder>. In train, data.on_error=skip leaves such rows out."
            )
        found.append(row._replace(name=path or row.name))
    return found


def split_of(root: Path, files: Sequence[Row], origin: str, tables: Sequence[Path]) -> Split:
    """Classes that are all numbers are in numeric order."""
    names = {label: class_name(label) for label in {row.label for row in files}}
    classes = sorted(set(names.values()))
    if all(name.isdecimal() for name in classes):
        classes.sort(key=int)
    number_of = {name: number for number, name in enumerate(classes)}
    labels = np.array([number_of[names[row.label]] for row in files], np.int64)
    groups = [row.group for row in files if row.group is not None] or None
    return Split(Files(root, [row.name for row in files]), labels, classes, origin, tables=tables, groups=groups)
