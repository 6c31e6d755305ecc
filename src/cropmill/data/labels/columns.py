"""What a table's columns say of each image: its label, and perhaps its split and its group."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

import numpy as np

from cropmill.data.labels.table import Cell, Column, MissingColumnError, Table, plain, setting
from cropmill.data.sources.split_names import split_called
from cropmill.errors import UserError, some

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
    ("cls", "tags", "classes", "categories", "choice", "diagnosis"),
)
SPLIT_COLUMNS = ("split", "datasplit", "partition")  # other columns are known by their values
VERDICT_NAMES = ("confidence", "present", "is_present", "positive")
LABEL_HINTS = re.compile(r"label|class|categor|diagnos|\bdx\b|species|finding", re.IGNORECASE)
SPLIT_CODES = {"0": "train", "1": "val", "2": "test"}  # in a column that the user has named
YES_AND_NO = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
LABEL_KEY = "data.label_column"
LabelColumn = str | list[str] | None
SplitColumn = Literal[False] | str | None


class Labels(NamedTuple):
    """For each row."""

    labels: Sequence[Cell]
    splits: Sequence[str] | None  # if the table says
    groups: Sequence[str] | None  # if they were asked for
    notes: Sequence[str]
    title: str  # of the labels' column, or of the first of several


class Columns(NamedTuple):
    """What the user named. Several `label` columns hold 0 or 1 for a class each. `split` may be False, for none."""

    path: str | None = None
    label: LabelColumn = None
    split: SplitColumn = None
    group: str | None = None

    @property
    def for_paths(self) -> Column:
        return Column("data.path_column", PATH_NAMES, self.path)

    @property
    def for_labels(self) -> list[Column]:
        names = self.label if isinstance(self.label, list) and self.label else [self.label or None]
        return [Column(LABEL_KEY, LABEL_NAMES, name) for name in names]  # type: ignore[arg-type]

    @property
    def for_others(self) -> list[Column]:
        named = {"data.group_column": self.group, "data.split_column": self.split}
        return [Column(key, (), name) for key, name in named.items() if name]

    def split_places(self, table: Table, taken: Sequence[int | None] = ()) -> list[int]:
        """The columns that may name splits, as far as the first rows tell."""
        if self.split is not None:
            return [_place(table, "data.split_column", self.split)] if self.split else []
        return [
            place
            for place, title in enumerate(table.header)
            if place not in taken
            and (plain(title) in SPLIT_COLUMNS or any(_mark(title, row[place]) for row in table.firsts))
        ]

    def read(self, table: Table, path_place: int | None, infers: bool = True) -> Labels:
        """With `infers`, a column of any name is the label if no other could be."""
        group = _place(table, "data.group_column", self.group) if self.group else None
        named = [place for column in self.for_labels if (place := table.place(column)) is not None]
        if path_place in named:
            raise UserError(f"{LABEL_KEY} names the images' own column in {table.origin}. It has {table.shown()}.")
        marks = _splits(table, self.split_places(table, [path_place, group, *named]), is_named=bool(self.split))
        taken = path_place, group, *marks
        free = [n for n, title in enumerate(table.header) if n not in taken and (title or not any(table.header))]
        free = [
            place
            for place in free
            if not (plain(table.header[place]) in SPLIT_COLUMNS or _counts_rows(table, place, path_place))
        ]
        places = named if self.label else _label_places(table, named, free, infers) if free or named else []
        splits, groups = (
            next(iter(marks.values()), None),
            None if group is None else list(map(str, table.columns[group])),
        )
        if not places:
            note = "the list has no labels, so each image's is its folder's name"
            return Labels(_folder_names(table, path_place, infers), splits, groups, [note], "")
        for place in path_place, group, *places:
            _refuse_open_quotes(table, place)
        titles, notes = list(map(table.title, places)), []
        if len(places) > 1 or (isinstance(self.label, list) and self.label):
            labels = _flagged(table, places)
            notes += [] if self.label else [f"the classes are the columns of 0 and 1: {some(titles, 30)}"]
        else:
            labels = _without_denied(table, _unless_vectors(table.columns[places[0]]), path_place)
            notes += [] if named or len(free) == 1 else [f"the labels are those of column {titles[0]}"]
        return Labels(labels, splits, groups, notes, titles[0])


def _place(table: Table, key: str, name: str) -> int:
    place = table.place(Column(key, (), name))
    assert place is not None
    return place


def _counts_rows(table: Table, place: int, path_place: int | None) -> bool:
    """Whether an untitled column before the paths only numbers them."""
    if any(table.header) or path_place is None or place > path_place:
        return False
    numbers = [_number(row[place]) for row in table.firsts]
    return len(numbers) > 3 and any(numbers == list(range(first, first + len(numbers))) for first in (0, 1))


def _folder_names(table: Table, path_place: int | None, infers: bool) -> list[str]:
    """A list of nothing but paths is labelled by their folders."""
    paths = () if path_place is None or any(table.header) or not infers else table.columns[path_place]
    folders = [PurePosixPath(str(path).replace("\\", "/")).parent.name for path in paths]
    if len(set(folders)) < 2 or not all(folders) or all(map(split_called, folders)):
        raise MissingColumnError(f"{table.origin} has no column of labels: it has {table.shown()}. Add one.", LABEL_KEY)
    return folders


def _without_denied(table: Table, labels: Sequence[Cell], path_place: int | None) -> Sequence[Cell]:
    """With a row for each image and class, a column of 0 and 1 may say whether the image has it."""
    for place in Column("", [VERDICT_NAMES]).matches(table.header)[:1] if path_place is not None else ():
        answers = list(map(_answer, table.columns[place]))
        if None not in answers and len(set(table.columns[path_place or 0])) < len(answers):
            return [label if answer else "" for label, answer in zip(labels, answers, strict=True)]
    return labels


def _refuse_open_quotes(table: Table, place: int | None) -> None:
    for row, cell in enumerate(() if place is None else table.columns[place]):
        if "\n" in cell:
            raise UserError(f"{table.where(row)}: its cells don't line up with the others. Close each quote.")


def _number(cell: Cell) -> float | None:
    try:
        return float(str(cell).replace(",", "."))
    except ValueError:
        return None


def _answer(cell: Cell) -> bool | None:
    return YES_AND_NO.get(str(cell).lower(), {0.0: False, 1.0: True, None: None}.get(_number(cell)))


def _share(cells: Sequence[Cell], holds: Callable[[Cell], object]) -> float:
    return sum(count for cell, count in Counter(cells).items() if holds(cell)) / max(len(cells), 1)


def _holds_flags(cells: Sequence[Cell]) -> bool:
    """Most is yes or no, so that a stray value is reported and doesn't cost a class."""
    is_plain = _share(cells, lambda cell: cell == "" or _answer(cell) is not None or _number(cell) == -1) > 0.5
    return is_plain and any(_answer(cell) is not None or _number(cell) == -1 for cell in set(cells))


def _label_places(table: Table, named: list[int], free: list[int], infers: bool) -> list[int]:
    """One column, or several of 0 and 1."""
    if named and (len(free) < 3 or not _holds_flags([row[named[0]] for row in table.firsts])):
        return named
    columns = table.columns
    flags = [place for place in free if _holds_flags(columns[place])]
    if named:  # unless it is one class among others, such as a target or the letter Y
        rows = zip(*(columns[place] for place in flags), strict=True)
        is_one_hot = len(flags) > 2 and all(sum(bool(_answer(cell)) for cell in row) == 1 for row in rows)
        return flags if is_one_hot or sum(len(table.header[place]) == 1 for place in flags) > 2 else named
    words = [place for place in free if _share(columns[place], lambda cell: cell and _number(cell) is None) > 0.5]
    has_yes = any(_answer(cell) for place in flags for cell in set(columns[place]))
    hinted = [place for place in words if place not in flags and LABEL_HINTS.search(table.header[place])]
    if len(flags) > 1 and has_yes and not hinted and (any(table.header) or set(words) <= set(flags)):
        return flags
    distinct = {place: len(set(columns[place])) for place in free}
    repeat = [place for place in free if distinct[place] <= max(len(columns[place]) / 2, 10)]
    for own in [repeat if len(free) == 1 else []] if any(table.header) else [free, words]:
        if len(own) == 1 and infers:
            return own
    likeliest = sorted(
        free,
        key=lambda n: (
            n not in repeat or distinct[n] < 2,
            n not in hinted,
            n not in words,
            distinct[n] * any(table.header),
        ),
    )
    advice = f"Choose it, as in {setting(LABEL_KEY, table.title(likeliest[0]))}"
    advice += f", or list those of 0 and 1, as in '{LABEL_KEY}=[a,b]'" * (len(flags) > 1)
    raise MissingColumnError(
        f"{table.origin} has no column named 'label' or the like: it has {table.shown()}. {advice}.", LABEL_KEY
    )


def _flagged(table: Table, places: Sequence[int]) -> Sequence[Cell]:
    """For each row, the titles of the columns that say yes. A table may say no by 0, -1 or nothing, but by one."""
    values = {cell for place in places for cell in set(table.columns[place])}
    no = next((own for own in ("-1", "-1.0", "") if own in values), None)
    no = None if any(_answer(cell) is False for cell in values) else no
    answers = {cell: False if cell == no else _answer(cell) for cell in values}
    for place in places if None in answers.values() else ():
        for row, cell in enumerate(table.columns[place]):
            if answers[cell] is None:
                raise UserError(
                    f"{table.where(row)}: '{table.title(place)}' is '{cell}', and not 0 or 1. Make each such "
                    f"cell 0 or 1, or leave the column out by listing the others, as in '{LABEL_KEY}=[a,b]'."
                )
    flags = np.stack([np.fromiter(map(answers.__getitem__, table.columns[place]), bool) for place in places], 1)
    titles = np.array(list(map(table.title, places)), object)
    return [tuple(titles[row]) for row in flags]


def _unless_vectors(cells: Sequence[Cell]) -> Sequence[Cell]:
    """Lists that are all equally long, and all of 0 and 1, have a place for each class."""
    kinds = set(cells)
    if len(set(map(len, kinds))) != 1 or not all(isinstance(cell, tuple) and len(cell) > 1 for cell in kinds):
        return cells
    if any(_answer(item) is None for cell in kinds for item in cell):
        return cells
    named = {cell: tuple(str(place) for place, item in enumerate(cell) if _answer(item)) for cell in kinds}
    return [named[cell] for cell in cells]


def _mark(title: str, value: Cell) -> str | None:
    """The split that a cell names: outright, or by a yes or no under a title such as is_valid."""
    if not isinstance(value, str):
        return None
    answer = YES_AND_NO.get(value.lower())
    if answer is None:
        return split_called(value)
    asked = split_called(plain(title).removeprefix("is").removesuffix("image"))
    return asked and (asked if answer else "test" if asked == "train" else "train")


def _splits(table: Table, places: Sequence[int], is_named: bool) -> dict[int, list[str]]:
    """Each row's split, under the place of the one column that holds splits, if there is one."""
    found = {}
    for place in places:
        title, values = table.header[place], table.columns[place]
        meanings = {value: _mark(title, value) for value in set(values)}
        if is_named and not any(meanings.values()):
            meanings = {value: SPLIT_CODES.get(str(value)) for value in meanings}
        splits = set(meanings.values()) - {None}
        names_splits = len(splits) > 1 or (
            splits - {"train"} and not any(v for v, mark in meanings.items() if not mark)
        )
        is_a_class = title.lower() == "train" and sum(map(_holds_flags, table.columns)) > 2  # beside bus and car
        if is_named or plain(title) in SPLIT_COLUMNS or (names_splits and not is_a_class):
            found[place] = [meanings[value] or "" for value in values]
    if len(found) > 1:
        first, second, *_ = map(table.title, found)
        raise UserError(
            f"{table.origin} has splits in both '{first}' and '{second}'. "
            f"Choose one, as in {setting('data.split_column', first)}."
        )
    for place, marks in found.items():
        if "" in marks:
            row, is_coded = marks.index(""), set(table.columns[place]) <= set(SPLIT_CODES)
            coded = f"If 0, 1 and 2 mean those, set {setting('data.split_column', table.title(place))}. " * is_coded
            raise UserError(
                f"{table.where(row)}: '{table.title(place)}' is '{table.columns[place][row]}', and not train, val or "
                f"test. {coded}Correct it or, if that column doesn't name splits, set data.split_column=false."
            )
    return found
