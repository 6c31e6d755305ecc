"""A label file that lies beside images, which their folders might label as well."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cropmill.data.globs import Globs
from cropmill.data.labels.columns import LABEL_KEY, Columns
from cropmill.data.labels.finder import Finder, Tree
from cropmill.data.labels.label_files import (
    is_list,
    is_meant,
    is_of_predictions,
    open_table,
    several_tables,
    text_files_in,
)
from cropmill.data.labels.rows import Row, is_unlabelled, refuse_gaps, rows_of, split_of, with_files
from cropmill.data.labels.table import MissingColumnError, Table, setting
from cropmill.data.sources.listing import has_class_folders, subfolders
from cropmill.data.sources.split_names import split_in
from cropmill.data.split import Split, class_name
from cropmill.errors import UserError, some


class _Images:
    """Those under a folder. A row may give one's path from there or from the root, or its file name alone."""

    def __init__(self, root: Path, place: Path, globs: Globs | None) -> None:
        self.tree, self._root = Tree(place, globs), root
        self._from_root, self._own = Finder(Tree(root, globs), [""]), Finder(self.tree, ["", "images"], "*")

    def find(self, name: str) -> str | None:
        """From the folder. None too for an image of another split's."""
        place = self.tree.root
        path = self._root / own if place != self._root and "/" in name and (own := self._from_root.find(name)) else None
        if path is None and (own := self._own.find(name)):
            path = place / own
        path = path and path.absolute()
        return path.relative_to(place.absolute()).as_posix() if path and path.is_relative_to(place.absolute()) else None

    def has(self, name: str) -> str | None:
        """The same, and None for a name that could be several."""
        with suppress(UserError):
            return self.find(name)
        return None


@dataclass
class LabelledFolder:
    path: Path
    table: Table
    rows: list[Row]
    notes: list[str]
    images: _Images

    @classmethod
    def find(
        cls,
        root: Path,
        places: Mapping[str, Path],
        split: str,
        given: str | None,
        columns: Columns,
        globs: Globs | None,
    ) -> "LabelledFolder | None":
        """The table that labels a split's images, unless their folders do. Where both could, the user chooses."""
        place = places[split]
        is_sorted, images = has_class_folders(place), _Images(root, place, globs)
        paths = _candidates(root, place, split, given, is_sorted)
        lists = [] if is_sorted or len(paths) < 2 else [path for path in paths if is_list(path, columns, images.tree)]
        if len(rivals := [path for path in lists if _rank(path, place) == _rank(lists[0], place)]) > 1:
            raise several_tables(place, rivals)
        for path in paths:
            if not (own := cls._read(path, images, split, columns, is_sorted, bool(given))):
                continue
            if path.parent != place:  # it may list the other splits' images too
                own._keep_own(split, _Images(root, places["train"], globs) if "train" in places else None)
            says_more = bool(columns.group) or (place == root and any(row.split for row in own.rows))
            if own._decides(bool(given), is_sorted, says_more):
                return own
        return None

    @classmethod
    def _read(
        cls, path: Path, images: _Images, split: str, columns: Columns, is_sorted: bool, is_given: bool
    ) -> "LabelledFolder | None":
        """None for what is no label file. Beside class folders, only a title can make it one."""
        is_a_list, is_wanted = False, is_given or is_meant(path)
        try:
            table, place = open_table(path, columns, None if is_sorted and not is_wanted else images.tree)
            is_a_list = any(images.find(str(row[place])) for row in table.firsts)
            is_titled = any(own.matches(table.header) for own in columns.for_labels)
            if not (is_wanted or is_titled or (is_a_list and not is_sorted)) or (
                is_of_predictions(path) and not is_given
            ):
                return None
            labels = columns.read(table, place, infers=is_given or not is_sorted)
        except MissingColumnError as error:
            if split == "test" and error.key == LABEL_KEY and not is_sorted:
                return None
            if is_sorted and is_wanted and error.key == LABEL_KEY and not (is_given or columns.label):
                raise UserError(f"{error} To take the classes from the folders, set data.label_file=false.") from None
            if is_given or (is_wanted and any(columns)) or ((is_a_list or is_wanted) and not is_sorted):
                raise
            return None
        except UserError:
            if is_wanted or (not is_sorted and (is_a_list or path.suffix.lower() == ".csv")):
                raise
            return None
        return cls(path, table, rows_of(table.columns[place], labels), list(labels.notes), images)

    def _keep_own(self, split: str, train: _Images | None) -> None:
        """A name that the training folder has too is that one's, unless the table says otherwise."""
        if split_in(self.path.stem):
            return
        self.rows = [row for row in self.rows if self.images.find(row.name)]
        if train and split != "train":
            self.rows = [row for row in self.rows if row.split == split or not train.find(row.name)]
        elif train and len({row.name for row in self.rows}) < len(self.rows):
            self.rows = [row for row in self.rows if row.split in (None, "train")]

    def _decides(self, is_given: bool, is_sorted: bool, says_more: bool) -> bool:
        """A table says more than the folders if it has splits or groups."""
        place, meant = self.images.tree.root, is_given or is_meant(self.path)
        paths = (
            self.images.find(row.name) if meant or not is_sorted else self.images.has(row.name) for row in self.rows
        )
        pairs = {
            (class_name(path.partition("/")[0]) if "/" in path else "", _text(row))
            for row, path in zip(self.rows, paths, strict=True)
            if path and row.label
        }
        if meant and not pairs and self.path.parent == place and not is_unlabelled(self.rows):
            remedy = " or, to go by the folders, set data.label_file=false" * bool(subfolders(place))
            raise UserError(f"{self.path} labels none of the images in {place}. Correct it{remedy}.")
        if not pairs or is_given:
            return bool(pairs)
        folders, labels = map(set, zip(*pairs, strict=True))
        if len(pairs) == len(folders) == len(labels) and "" not in folders and (is_sorted or folders == labels):
            renames = meant and folders != labels and not all(label.isdecimal() for label in labels)
            return renames or says_more  # they sort the images alike
        if not is_sorted or (meant and not labels & folders):
            return True
        raise UserError(
            f"{self.path} labels the images otherwise than their folders do. To go by the table, set "
            f"{setting('data.label_file', self.path.name)}, or data=csv for a train.csv. "
            "To go by the folders, set data.label_file=false."
        )

    def split(self, name: str, has_own_folder: bool, skips: bool, multi_label: bool) -> Split | None:
        place, notes = self.images.tree.root, self.notes
        rows = [row for row in self.rows if has_own_folder or (row.split or "train") == name]
        if not rows:
            return None
        origin = (
            str(self.path)
            if name == "train" or (has_own_folder and self.path.parent == place)
            else f"{self.path} ({name})"
        )
        if name == "test" and is_unlabelled(rows):
            return split_of(place, [], origin, [self.path], [f"{self.path} has no labels for the test split"])
        refuse_gaps(self.table, rows, multi_label)
        files = with_files(self.table, rows, self.images.find, place, skips)
        if unlisted := sorted(set(self.images.tree.images) - {self.images.find(row.name) for row in self.rows}):
            notes.append(
                f"{place}: skipped {len(unlisted):,} image(s) that {self.path.name} doesn't list: {some(unlisted)}"
            )
        return split_of(place, files, origin, [self.path], notes)


def _text(row: Row) -> str:
    return class_name(row.label if isinstance(row.label, str) else "|".join(row.label))


def _candidates(root: Path, place: Path, split: str, given: str | None, is_sorted: bool) -> list[Path]:
    """The likeliest first: those in the split's folder, and then those of the root that are of no other split."""
    folders = list(dict.fromkeys((place, root)))
    if given and not (paths := [own / given for own in folders if (own / given).is_file()]):
        raise UserError(f"data.label_file is '{given}', which isn't in {place}. Correct it.")
    if not given:
        paths = [path for own in folders for path in text_files_in(own)]
        paths = [path for path in paths if not (is_sorted and path.suffix.lower() in (".txt", ".json"))]
    paths = [path for path in paths if path.parent == place or split_in(path.stem) in (None, split)]
    return sorted(paths, key=lambda path: _rank(path, place))


def _rank(path: Path, place: Path) -> tuple[bool, ...]:
    return not is_meant(path), path.parent != place, not split_in(path.stem)
