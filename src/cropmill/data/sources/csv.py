"""train.csv, and perhaps val.csv and test.csv, each with a column of image paths and a column of labels."""

from pathlib import Path

from cropmill.data.files import Files
from cropmill.data.sources.finder import Finder
from cropmill.data.sources.folder import SPLIT_NAMES
from cropmill.data.sources.listing import one_of
from cropmill.data.sources.table import Column, MissingColumnError, read_columns
from cropmill.data.split import Split, composed
from cropmill.errors import UserError

PATH_NAMES = (
    ("path", "filepath", "image_path", "img_path", "paths", "filepaths", "relative_path"),
    (
        "filename",
        "file",
        "fname",
        "image",
        "img",
        "image_name",
        "img_name",
        "image_file",
        "photo",
        "filenames",
        "images",
    ),
    ("image_id", "img_id", "file_id"),
    ("id", "name", "id_code"),
)
LABEL_NAMES = (
    ("label", "labels", "class", "class_name", "label_name", "category", "target"),
    ("class_id", "label_id", "category_id", "class_index", "species", "breed", "tag", "y"),
)


def csv(
    root: Path,
    split: str,
    on_error: str = "raise",
    path_column: str | None = None,
    label_column: str | None = None,
    image_folder: str | None = None,
    exif: bool = True,
) -> Split | None:
    if not root.is_dir():
        raise UserError(f"data.root is {root}, which isn't a folder. Set it to the folder that holds train.csv.")
    table = one_of(root, [path.name for path in root.iterdir()], [f"{name}.csv" for name in SPLIT_NAMES[split]])
    if table is None:
        if split == "train":
            raise UserError(f"{root} has no train.csv. Give your table that name, or correct data.root.")
        return None
    columns = [
        Column("data.path_column", [[str(path_column)]] if path_column else PATH_NAMES),
        Column("data.label_column", [[str(label_column)]] if label_column else LABEL_NAMES),
    ]
    usual = [f"{name}{end}" for own in (split, "train") for name in SPLIT_NAMES[own] for end in ("", "_images")]
    finder = Finder(root, [image_folder] if image_folder else ["", *usual, "images"])
    paths, labels = [], []
    try:
        for number, (name, label) in read_columns(table, columns):
            if not (name and label):
                raise UserError(
                    f"{table}, row {number}: the {'label' if name else 'path'} is empty. Fill it in, or remove the row."
                )
            path = finder.find(name, f"{table}, row {number}")
            if path is None and not (on_error == "skip" and split == "train"):
                skip = ", or set data.on_error=skip" if split == "train" else ""
                raise UserError(
                    f"{table}, row {number}: there is no file '{name}' in {root}. "
                    f"Correct the row, name its folder with data.image_folder{skip}."
                )
            paths.append(path or name)
            labels.append(composed(label))
    except MissingColumnError as error:
        if split != "test" or error.column != columns[1]:
            raise
        return Split(Files(root, []), [], [], str(table), [f"{table} has no column of labels, so it isn't scored"])  # type: ignore[arg-type]
    classes = sorted(set(labels))
    if all(name.isdecimal() for name in classes):
        classes.sort(key=int)
    number_of = {name: number for number, name in enumerate(classes)}
    return Split(Files(root, paths, exif), [number_of[label] for label in labels], classes, str(table))  # type: ignore[arg-type]
