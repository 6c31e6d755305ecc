"""A list of images to label: a path on each line, or any table that training could read."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cropmill.data.labels.columns import Columns
from cropmill.data.labels.finder import TRIED, Finder, ImageFolder, Tree, finder_for
from cropmill.data.labels.label_files import open_table
from cropmill.data.labels.text import SEPARATORS, has_image_suffix, read_text
from cropmill.data.sources.split_names import split_in
from cropmill.errors import UserError


def listed_images(path: Path, given: Mapping[str, object], trained_with: Mapping[str, object]) -> list[str]:
    """Each is looked for where training would look, and else in the current folder. One that is missing stays.

    Both mappings may have `path_column` and `image_folder`. The model's own are used where they fit this list.
    """
    tree, here = Tree(path.parent), Finder(Tree(Path.cwd()), [""])
    names = _names(path, tree, given.get("path_column"), trained_with.get("path_column"))
    split, folder = split_in(path.stem) or "test", given.get("image_folder")
    if folder is not None:
        finders = [Finder(tree, [str(folder)]), Finder(tree, [Path(str(folder)).absolute().as_posix()])]
    else:
        theirs: ImageFolder = trained_with.get("image_folder")  # type: ignore[assignment]
        beside = Finder(tree, [""])
        is_plain = any(own.finds_any(names, whole=True) for own in (beside, here)) and not split_in(path.stem)
        usual = (finder_for(tree, split, own, names) for own in ([] if is_plain else [theirs, None]))
        finders = [next((own for own in usual if own.finds_any(names)), beside)]

    def find(name: str) -> str:
        for whole in True, False:
            for finder, base in (*((own, path.parent) for own in finders), (here, Path())):
                if found := finder.find(name, whole):
                    return str(base / found)
        return str(path.parent / name)

    try:
        return list(map(find, names))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _names(path: Path, tree: Tree, column: object, models_column: object) -> list[str]:
    if path.suffix.lower() == ".txt" and column is None:
        lines = [line.strip().strip('"') for line in read_text(path).splitlines() if line.strip()]
        firsts = lines[:TRIED]
        has_no_columns = not re.search(f"[{SEPARATORS}]", "".join(firsts))
        if has_no_columns or any(
            has_image_suffix(line) or tree.follow("", line) or Path(line).is_file() for line in firsts
        ):
            return lines
    found = None
    if column is None and models_column is not None:
        with suppress(UserError):
            found = open_table(path, Columns(str(models_column)), tree)
    table, place = found or open_table(path, Columns(None if column is None else str(column)), tree)
    return [str(name) for name in table.columns[place] if name]
