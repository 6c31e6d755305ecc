"""The words by which folders, files and table cells name a split."""

import re

SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
_ENDINGS = "(set|data|images?|imgs?)?"
_PATTERNS = {
    "train": re.compile(f"(train|training|trainval|trn){_ENDINGS}"),
    "val": re.compile(f"(val|valid|validation|validate|dev|eval|evaluation){_ENDINGS}"),
    "test": re.compile(f"(test|testing|holdout){_ENDINGS}"),
}
_FILLERS = {"public", "private", "set", "data", "split"}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_in(name: str) -> str | None:
    """The split that a name such as seg_train or TestSet mentions. train_val is train."""
    found = [split for split, pattern in _PATTERNS.items() if any(map(pattern.fullmatch, _words(name)))]
    return found[0] if len(found) == 1 or found == ["train", "val"] else None


def split_called(name: str) -> str | None:
    """The same, for a name that says nothing else."""
    return split_in(name) if all(word in _FILLERS or split_in(word) for word in _words(name)) else None
