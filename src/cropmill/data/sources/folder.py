"""A folder for each class, with or without train/, val/ and test/ above them; or a label file beside the images."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Literal

from cropmill.data.sources.finder import Finder
from cropmill.data.sources.labels import LabelColumns, Row, labelled_files, split_of
from cropmill.data.sources.layout import classes_hold_splits, split_folders_in
from cropmill.data.sources.listing import IMAGE_SUFFIXES, Walk, class_folders, is_hidden, subfolders
from cropmill.data.sources.split_names import split_called, split_in
from cropmill.data.sources.table import MissingColumnError
from cropmill.data.split import Split, class_name, composed
from cropmill.errors import UserError, some

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
LABEL_FILES = ("metadata", "labels")  # these need no asking


def folder(
    root: Path,
    split: str,
    on_error: str = "raise",
    split_folders: Literal[False] | dict[Literal["train", "val", "test"], str] | None = None,
    label_file: Literal[False] | str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Split | None:
    places = split_folders_in(root, split_folders)  # type: ignore[arg-type]
    if places and split not in places:
        return None
    if group_column and label_file is False:
        raise UserError(
            "data.group_column names a column of the label file, but data.label_file is false. Use data.group_pattern."
        )
    if not (places or group_column) and split_folders is None and classes_hold_splits(root):
        found = class_folders(root, keeps=lambda path: (split_called(path.partition("/")[0]) or "train") == split)
        return replace(found, origin=f"{root} ({split})") if len(found) else None
    place = places.get(split, root)
    labelled = None if label_file is False else _label_file(root, place, label_file, label_column, group_column)
    if labelled:
        table, rows, images = labelled
        own = [row for row in rows if places or (row.split or "train") == split]
        if not own:
            return None
        files = labelled_files(table, own, images.find, place, on_error == "skip" and split == "train")
        unlisted = sorted(images.paths - {images.find(row.name, str(table)) for row in rows})
        notes = [f"{place}: skipped {len(unlisted):,} image(s) that {table.name} doesn't list: {some(unlisted)}"]
        origin = str(table) if split == "train" or table.parent != root else f"{table} ({split})"
        found = replace(split_of(place, files, origin, [table]), notes=notes if unlisted else [])
    elif places or split == "train":
        found = class_folders(place)
    else:
        return None
    used = {own.relative_to(root).parts[0] for own in places.values() if own.is_relative_to(root) and own != root}
    if split == "train" and places and (others := [name for name in subfolders(root, True) if name not in used]):
        found.notes = [*found.notes, f"{root}: skipped the folder(s) beside the splits: {', '.join(others)}"]
    return found


class _Images:
    """Those under a folder. A row may give one's path from there or from the root, or its file name alone."""

    def __init__(self, root: Path, place: Path) -> None:
        self.paths = set(Walk().images_under(place))
        self._place, self._finders = place, (Finder(place, ["", "images"]), Finder(root, [""]))
        self._root, self._by_name = root, defaultdict(list)
        for path in self.paths:
            name = composed(path.rpartition("/")[2]).casefold()
            for key in {name, name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name}:
                self._by_name[key].append(path)

    def find(self, name: str, where: str) -> str | None:
        for base, finder in zip((self._place, self._root), self._finders, strict=True):
            if (path := finder.find(name, where)) and (base / path).is_relative_to(self._place):
                return (base / path).relative_to(self._place).as_posix()
        named = self._by_name.get(composed(name).casefold(), [])
        return named[0] if len(named) == 1 else None


def _label_file(
    root: Path, place: Path, given: str | None, column: str | None, group: str | None
) -> tuple[Path, list[Row], _Images] | None:
    """The table that labels the images under `place`, unless their folders do. Where both could, the user chooses."""
    tables = [
        path
        for own in dict.fromkeys((place, root))
        for path in sorted(own.iterdir())
        if (path.name == given if given else path.suffix.lower() in TABLE_SUFFIXES and not is_hidden(path.name))
        and (own == place or split_in(path.stem) in (None, split_in(str(place.relative_to(root)))))
    ]
    if given and not tables:
        raise UserError(f"data.label_file is '{given}', which isn't in {place}. Correct it.")
    columns, images = LabelColumns(label=column, group=group), None
    for table in sorted(tables, key=lambda table: table.stem.lower() not in LABEL_FILES):
        is_meant = bool(given) or table.stem.lower() in LABEL_FILES
        try:
            if "probability" in columns.open(table).header and not given:
                continue  # predictions
        except UserError as error:
            if given or (is_meant and (column or group or not isinstance(error, MissingColumnError))):
                raise
            if is_meant and error.column.key == "data.label_column":  # type: ignore[attr-defined]
                raise UserError(f"{error} To take the classes from the folders, set data.label_file=false.") from None
            continue
        rows, images = columns.rows(table), images or _Images(root, place)
        paths = [images.find(row.name, f"{table}, row {row.number}") for row in rows]
        if table.parent != place:  # it lists the other splits' images too
            rows = [row for row, path in zip(rows, paths, strict=True) if path]
            paths = list(filter(None, paths))
        pairs = {
            (class_name(path.partition("/")[0]) if "/" in path else "", class_name(row.label))
            for row, path in zip(rows, paths, strict=True)
            if path and row.label
        }
        if is_meant and not pairs and table.parent == place and subfolders(place):
            raise UserError(
                f"{table} labels none of the images in {place}. Correct it or, to go by the folders, "
                "set data.label_file=false."
            )
        if pairs and (
            given
            or _table_decides(table, pairs, is_meant, bool(group) or (place == root and any(row.split for row in rows)))
        ):
            return table, rows, images
    if column or group:
        key = "data.label_column" if column else "data.group_column"
        raise UserError(f"{key} is set, but no label file in {place} has it. Set data.label_file.")
    return None


def _table_decides(table: Path, pairs: set[tuple[str, str]], is_meant: bool, says_more: bool) -> bool:
    """`pairs` are the folders and labels that images have. A table says more if it has splits or groups."""
    folders, labels = map(set, zip(*pairs, strict=True))
    if len(pairs) == len(folders) == len(labels) and "" not in folders:  # they sort the images alike
        renames = is_meant and folders != labels and not all(label.isdecimal() for label in labels)
        return renames or says_more
    if is_meant and not labels & folders:
        return True
    raise UserError(
        f"{table} labels the images otherwise than their folders do. To go by the table, set "
        f"data.label_file={table.name}, or data=csv for a train.csv. To go by the folders, set data.label_file=false."
    )
