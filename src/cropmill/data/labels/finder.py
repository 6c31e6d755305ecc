"""The file that a row of a list or table means."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from cropmill.data.globs import Globs
from cropmill.data.labels.table import setting
from cropmill.data.sources.listing import IMAGE_SUFFIXES, MASK_WORDS, Walk, subfolders
from cropmill.data.sources.split_names import SPLIT_NAMES, split_in
from cropmill.data.split import composed
from cropmill.errors import UserError

ImageFolder = str | Mapping[str, str] | None
IN_MASK_FOLDER = re.compile(f"(?i)(^|/)({MASK_WORDS})/")
TRIED = 20  # of a table's rows, to see where its images are


def _key(name: str) -> str:
    return composed(name).casefold()


def _keys(name: str) -> list[str]:
    key = _key(name)
    return [key, key.rpartition(".")[0]] if key.endswith(IMAGE_SUFFIXES) else [key]


class Tree:
    """The files under a root, each folder listed once. A name is found as Windows and macOS would find it, whatever
    its letter case, and also without its extension."""

    def __init__(self, root: Path, globs: Globs | None = None) -> None:
        self.root, self._globs = root, globs
        self._listings: dict[str, dict[str, list[str]]] = {}

    def follow(self, path: str, rest: str) -> str | None:
        """`path`, which is known to be there, with `rest` after it."""
        if (whole := Path(rest)).is_absolute():
            if os.path.exists(rest):  # noqa: PTH110 (pathlib raises where it may not look)
                return rest
            known = next((parent for parent in whole.parents[:-1] if os.path.isdir(parent)), None)  # noqa: PTH112
            if known and (match := self.follow(str(known), whole.relative_to(known).as_posix())):
                return match
        for part in rest.split("/"):
            if part in ("", "."):
                continue
            found = [part] if part == ".." else self._listing(path).get(_key(part), [])
            if len(found) > 1:
                found = [name for name in found if composed(name) == composed(part)] or found
            if not found:
                return None
            path = self.one_of([f"{path}/{name}" if path else name for name in found], rest)
        return path

    def one_of(self, paths: Sequence[str], name: str) -> str:
        if len(paths) > 1 and self._globs:
            paths = [path for path in paths if self._globs.keeps(path)] or paths[:1]
        if len(paths) > 1:
            first, second = map(PurePosixPath, sorted(paths, key=lambda path: path.lower().endswith(".png"))[:2])
            apart = set(second.parent.parts) - set(first.parent.parts)
            glob = f"{min(apart)}/*" if apart else f"*{second.suffix}"
            remedy = f", or leave one out, as in {setting('data.exclude', glob)}" * (glob != f"*{first.suffix.lower()}")
            raise UserError(f"'{name}' could be '{first}' or '{second}'. Write its name in full{remedy}.")
        return paths[0]

    def named(self, name: str) -> list[str]:
        """The images that have this file name, at any depth."""
        return self._by_name.get(_key(name), [])

    @cached_property
    def images(self) -> list[str]:
        return Walk().images_under(self.root)

    @cached_property
    def folder_names(self) -> set[str]:
        return {
            _key(name) for folder in {path.rpartition("/")[0] for path in self.images} for name in folder.split("/")
        }

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.images:
            for key in _keys(path.rpartition("/")[2]):
                found[key].append(path)
        return found

    def is_image(self, name: str) -> bool:
        return bool(self.named(re.split(r"[/\\]", name)[-1]))

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            with suppress(OSError):
                for name in sorted(os.listdir(self.root / folder)):  # noqa: PTH208
                    for key in _keys(name):
                        listing[key].append(name)
        return self._listings[folder]


class Finder:
    """Looks in `bases`. With `anywhere`, a file name that is in none is looked for in all folders of that split,
    or for "*" in all."""

    def __init__(self, tree: Tree, bases: Sequence[str], anywhere: str | None = None) -> None:
        self._tree, self._anywhere = tree, anywhere
        self._bases = [found for base in dict.fromkeys(bases) if (found := tree.follow("", base)) is not None]
        self._cut_from: dict[str, str] = {}

    def find(self, name: str, whole: bool = False) -> str | None:
        """Unless it must be found `whole`, a path from another machine is known by its longest ending that is here."""
        name = name.replace("\\", "/")
        if (path := self._find(name)) or whole:
            return path
        path = next(filter(None, map(self._find, self._endings(name))), None)
        if path and _key(other := self._cut_from.setdefault(path, name)).split("?")[0] != _key(name).split("?")[0]:
            raise UserError(
                f"both '{other}' and '{name}' lead to {path}. Keep the images in the folders that they had."
            )
        return path

    def finds_any(self, names: Sequence[str], whole: bool = False) -> bool:
        return any(self.find(name, whole) for name in names[:TRIED])

    def _find(self, name: str) -> str | None:
        for base in self._bases:
            path = self._tree.follow(base, name)
            if path is not None and not (self._tree.root / path).is_dir():
                return path
        folders, _, last = _key(f"/{name.lstrip('/')}").rpartition("/")
        named = self._tree.named(last) if self._anywhere else []
        named = [path for path in named if _key(f"/{path}").rpartition("/")[0].endswith(folders)]
        if self._anywhere != "*" and not folders:
            named = [path for path in named if not (IN_MASK_FOLDER.search(path) and path.lower().endswith(".png"))]
        own = [
            path
            for path in named
            if self._anywhere == "*" or {*map(split_in, path.split("/")[:-1])} <= {None, self._anywhere}
        ]
        return self._tree.one_of(own, name) if own else None

    def _endings(self, name: str) -> Iterator[str]:
        """Never without a folder that is here: cats/1.jpg is missing, and isn't some other 1.jpg."""
        if "://" in name or "?" in name:
            address, _, query = unquote(name).partition("?")
            name = address if address.lower().endswith(IMAGE_SUFFIXES) else f"{address}/{query.rpartition('=')[2]}"
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        for first in range(1, len(parts)):
            dropped = parts[first - 1]
            is_here = self._anywhere and _key(dropped) in self._tree.folder_names
            is_here = is_here or any(self._tree.follow(base, dropped) for base in ("", *self._bases))
            if not is_here or dropped == parts[first]:
                yield from dict.fromkeys([ending := "/".join(parts[first:]), unquote(ending)])


def finder_for(tree: Tree, split: str, given: ImageFolder, names: Sequence[str]) -> Finder:
    """For a table in the tree's root that lists these `names` of a split's images."""
    folders = _folders(tree, split, given, names)
    usual = Finder(tree, folders)
    others = () if given else (Finder(tree, folders, split), Finder(tree, ["../images", ".."]))
    return next((finder for finder in (usual, *others) if finder.finds_any(names)), usual)


def _folders(tree: Tree, split: str, given: ImageFolder, names: Sequence[str]) -> list[str]:
    """Where to look for a split's images. If a folder of its own has them, no other split's is looked in."""
    if isinstance(given, Mapping):
        return [given[split]] if split in given else _folders(tree, split, given.get("train"), names)

    def holding(folders: list[str]) -> list[str]:
        return [folder for folder in folders if Finder(tree, [folder]).finds_any(names)]

    def usual(own: str) -> list[str]:
        folders = [f"{name}{end}" for name in SPLIT_NAMES[own] for end in ("", "_images")]
        return [*folders, *(f"{given or 'images'}/{name}" for name in SPLIT_NAMES[own])]

    def named_for(own: str) -> list[str]:
        """Such as cars_test or cars_test/cars_test: in the root, or where data.image_folder names another split."""
        parts = PurePosixPath(given or "").parts
        at = next((n for n, part in reversed(list(enumerate(parts))) if split_in(part)), None)
        while at and parts[at - 1] == parts[at]:
            at -= 1
        above = parts[:at] if at is not None else ()
        below = [part for part in parts[at:] if not split_in(part)] if at is not None else []
        beside = [name for name in subfolders(tree.root.joinpath(*above), among_images=True) if split_in(name) == own]
        found = holding([str(PurePosixPath(*above, *[name] * n, *below)) for name in beside for n in (1, 2)])
        if len(found) > 1:
            raise UserError(
                f"both {tree.root / found[0]} and {tree.root / found[1]} have '{names[0]}'. "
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
    elsewhere = [] if holding(shared) else [path for name in names[:TRIED] for path in tree.named(name)]
    if any(split in map(split_in, path.split("/")[:-1]) for path in elsewhere):
        return []  # deeper in its own folder, as in test/images
    return usual(split) + _folders(tree, "train", None, names)
