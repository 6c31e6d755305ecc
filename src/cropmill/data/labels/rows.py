"""From a table's rows to a split."""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cropmill.data.decoding.files import Files
from cropmill.data.labels.columns import Labels
from cropmill.data.labels.table import Cell, Table
from cropmill.data.split import Split, class_name, label_matrix, ordered_classes
from cropmill.errors import UserError


class Row(NamedTuple):
    place: int  # in its table
    name: str
    label: Cell
    split: str | None  # if the table says
    group: str | None  # if one was asked for


def rows_of(names: Iterable[Cell], labels: Labels) -> list[Row]:
    said = zip(
        map(str, names), labels.labels, labels.splits or repeat(None), labels.groups or repeat(None), strict=False
    )
    return [Row(place, *own) for place, own in enumerate(said)]


def is_unlabelled(rows: Sequence[Row]) -> bool:
    """A published test list may have -1 in place of each label."""
    labels = {row.label for row in rows}
    return bool(rows) and (not any(labels) or labels == {"-1"})


def refuse_gaps(table: Table, rows: Sequence[Row], multi_label: bool) -> None:
    """Only with `multi_label` may an image have no label, or several."""
    for row in rows:
        count = len(row.label) if isinstance(row.label, tuple) else bool(row.label)
        if count > 1 and not multi_label:
            raise UserError(
                f"{table.where(row.place)}: the image is both '{row.label[0]}' and '{row.label[1]}'. "
                "If images can have several labels, set data.multi_label=true."
            )
        if not row.name or row.group == "" or not (count or multi_label):
            empty = "path" if not row.name else "group" if row.group == "" else "label"
            also = " If images can have any number of labels, set data.multi_label=true." * (row.label == ())
            raise UserError(f"{table.where(row.place)}: the {empty} is empty. Fill it in, or remove the row.{also}")


def with_files(
    table: Table, rows: Sequence[Row], find: Callable[[str], str | None], root: Path, skips: bool
) -> list[Row]:
    """The rows, each named by its file. With `skips`, a missing one stays, to be reported with the damaged."""
    found = []
    for row in rows:
        try:
            path = find(row.name)
        except UserError as error:
            raise UserError(f"{table.where(row.place)}: {error}") from None
        if path is None and not skips:
            raise UserError(
                f"{table.where(row.place)}: there is no file '{row.name}' in {root}. Correct the row, or name its "
                "folder with data=csv data.image_folder=<folder>. In train, data.on_error=skip leaves such rows out."
            )
        found.append(row._replace(name=path or row.name))
    return found


def encoded(rows: Sequence[Row], known: Sequence[str] = ()) -> tuple[np.ndarray, list[str]]:
    """The labels and the classes of a Split. Those that are `known` keep their order."""
    cells = {row.label for row in rows}
    names = {own: class_name(own) for cell in cells for own in ([cell] if isinstance(cell, str) else cell)}
    classes = list(dict.fromkeys([*map(class_name, known), *ordered_classes(names.values())]))
    if all(isinstance(cell, str) for cell in cells):
        number_of = {name: number for number, name in enumerate(classes)}
        return np.array([number_of[names[str(row.label)]] for row in rows], np.int64), classes
    lists = ([row.label] if isinstance(row.label, str) else row.label for row in rows)
    classes = list(filter(None, classes))
    return label_matrix([[names[own] for own in labels if own] for labels in lists], classes), classes


def split_of(root: Path, rows: Sequence[Row], origin: str, tables: Sequence[Path], notes: Sequence[str]) -> Split:
    groups = [row.group for row in rows if row.group is not None] or None
    return Split(Files(root, [row.name for row in rows]), *encoded(rows), origin, notes, tables=tables, groups=groups)
