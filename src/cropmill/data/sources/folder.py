"""A folder for each class, with or without train/, val/ and test/ above them."""

from pathlib import Path

from cropmill.data.sources.listing import Walk, class_folders, one_of
from cropmill.data.split import Split
from cropmill.errors import UserError

SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}


def folder(root: Path, split: str, exif: bool = True) -> Split | None:
    _, folders = Walk().entries(root)
    others = [name for name in folders if not any(name.lower() in names for names in SPLIT_NAMES.values())]
    if not _is_divided(root, folders, others):
        return class_folders(root, exif) if split == "train" else None
    own = one_of(root, folders, SPLIT_NAMES[split])
    if own is None:
        return None
    found = class_folders(own, exif)
    if split == "train" and others:
        found.notes = [*found.notes, f"{root}: skipped the folder(s) beside the splits: {', '.join(others)}"]
    return found


def _is_divided(root: Path, folders: list[str], others: list[str]) -> bool:
    """Whether `train` is a split, and not a class among `bus` and `car`."""
    if not others or len(others) == len(folders):
        return bool(folders) and not others
    holds_classes = [name for name in folders if name not in others and Walk().entries(root / name)[1]]
    train = one_of(root, holds_classes, SPLIT_NAMES["train"])
    if holds_classes and (train is None or (Walk().entries(train)[0] and len(folders) - len(others) == 1)):
        raise UserError(
            f"{root} has '{holds_classes[0]}' beside '{others[0]}', so it is unclear which are splits and which are "
            "classes. Put the training classes' folders in a folder named train."
        )
    return train is not None
