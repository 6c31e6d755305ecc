"""Which of a dataset's folders are splits, and which are classes."""

import re
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

from cropmill.data.sources.listing import MASK_WORDS, Walk, one_of, subfolders
from cropmill.data.sources.split_names import SPLIT_NAMES, split_called, split_in
from cropmill.errors import UserError

MOST_SPLITS = 8  # more folders than this are classes, unless one of them is named like a training split
YEAR = re.compile(r"(19|20)\d\d(?!\d)")  # folders that begin so sort a class's photos, and aren't classes


def split_folders_in(root: Path, given: Mapping[str, str] | bool | None) -> dict[str, Path]:
    """The folder that holds each split's classes. There are none if `root` holds classes itself.

    `given` names them. False means that only folders called train, val and test are splits.
    """
    if isinstance(given, Mapping):
        for name in (name for name in given.values() if not (root / name).is_dir()):
            raise UserError(f"data.split_folders names '{name}', which isn't a folder in {root}. Correct it.")
        return _unwrapped({split: root / name for split, name in given.items()})
    folders = Walk().entries(root)[1]
    if given is False:
        return _by_name(root, folders)
    if len(folders) == 1 and not split_in(folders[0]):  # as an archive unpacks
        return split_folders_in(root / folders[0], None) if any(map(split_in, subfolders(root / folders[0]))) else {}
    found = _by_shape(root, folders) or _by_name(root, folders)
    if not found:
        _refuse_if_like_splits(root, folders)
    return _unwrapped(found)


def classes_hold_splits(root: Path) -> bool:
    """As in cats/train, cats/test, dogs/train and dogs/test."""
    inside = (list(map(split_called, subfolders(root / name))) for name in subfolders(root))
    return bool(subfolders(root)) and all("train" in splits and all(splits) for splits in inside)


def _by_name(root: Path, folders: list[str]) -> dict[str, Path]:
    others = [name for name in folders if not any(name.lower() in names for names in SPLIT_NAMES.values())]
    if not _is_divided(root, folders, others):
        return {}
    return {split: own for split, names in SPLIT_NAMES.items() if (own := one_of(root, folders, names))}


def _is_divided(root: Path, folders: list[str], others: list[str]) -> bool:
    """Whether `train` is a split, and not a class among `bus` and `car`."""
    if not others or len(others) == len(folders):
        return bool(folders) and not others
    holds_classes = [name for name in folders if name not in others and Walk().entries(root / name)[1]]
    train = one_of(root, holds_classes, SPLIT_NAMES["train"])
    if holds_classes and (train is None or (Walk().entries(train)[0] and len(folders) - len(others) == 1)):
        raise _unclear(root, holds_classes[0], others[0])
    return train is not None


def _by_shape(root: Path, folders: list[str]) -> dict[str, Path]:
    """Folders such as seg_train and seg_test: their names mention splits, and they hold the same classes."""
    classes = {name: _classes_in(root / name) for name in folders if split_in(name)}
    found: dict[str, Path] = {}
    for split, names in SPLIT_NAMES.items():
        own = [name for name in classes if split_in(name) == split and classes[name]]
        own = [name for name in own if "train" not in found or classes[name] & classes[found["train"].name]]
        if exact := one_of(root, folders, names):
            found[split] = exact
        elif len(own) > 1:
            raise _unclear(root, *own[:2])
        elif own:
            found[split] = root / own[0]
    has_splits_beside = len({split_in(name) for name in classes}) > 1 or len(folders) == 1
    return found if has_splits_beside and any(classes[own.name] for own in found.values()) else {}


def _classes_in(folder: Path) -> set[str]:
    names = subfolders(folder)
    inner = subfolders(folder / names[0]) if len(names) == 1 else []
    return set() if _masks_among(names) else {name for name in inner or names if not YEAR.match(name)}


def _masks_among(folders: list[str]) -> str | None:
    """The folder of masks that lies beside one of images."""
    has_images = any(re.fullmatch("(?i).*(images?|imgs?|photos?|originals?)", name) for name in folders)
    return next((name for name in folders if has_images and re.fullmatch(f"(?i)(.*[-_ ])?({MASK_WORDS})", name)), None)


def _refuse_if_like_splits(root: Path, folders: list[str]) -> None:
    if classes_hold_splits(root):
        return
    suspects = folders if len(folders) <= MOST_SPLITS else list(filter(split_in, folders))
    classes = {name: _classes_in(root / name) for name in suspects}
    for first, second in combinations(suspects, 2):
        shared = len(classes[first] & classes[second])
        if shared >= max(min(len(classes[first]), len(classes[second])) / 2, 2):
            raise _unclear(root, first, second)
    for name in suspects:
        others = [other for other in folders if other != name]
        is_marked_pair = {"train", "test"} <= set(map(split_in, folders)) and all(map(split_in, folders))
        if others and split_in(name) == "train" and (len(classes[name]) > 1 or is_marked_pair):
            raise _unclear(root, name, others[0])


def _unclear(root: Path, first: str, second: str) -> UserError:
    if masks := _masks_among([first, second]):
        return UserError(
            f"{root / masks} seems to hold segmentation masks. To leave them out, set 'data.exclude={masks}/*'."
        )
    return UserError(
        f"{root} has '{first}' beside '{second}', and it is unclear which are splits and which are classes. Name the "
        "splits, as in 'data.split_folders={train:<folder>,test:<folder>}', or if they are classes, "
        "set data.split_folders=false."
    )


def _unwrapped(splits: dict[str, Path]) -> dict[str, Path]:
    """Past a lone folder between a split and its classes, as in seg_train/seg_train or train/images."""
    found: dict[str, Path] = {}
    for split, folder in sorted(splits.items(), key=lambda item: item[0] != "train"):
        found[split] = folder
        if len(names := subfolders(folder)) == 1 and len(inner := subfolders(folder / names[0])):
            like_train = len(inner) > 1 if split == "train" else names[0] == found.get("train", folder).name
            if like_train or split_in(names[0]) == split:
                found[split] = folder / names[0]
    return found
