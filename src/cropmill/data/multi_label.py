"""From the labels that a source gives to those of the task: one for each image, or any number."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cropmill.data.decoding.files import Files
from cropmill.data.split import Split, class_name, label_matrix, ordered_classes
from cropmill.errors import UserError

SEPARATORS = "|;,"


def as_single_label(split: Split) -> Split:
    if not split.is_multi_label:
        return split
    counts = split.labels[split.rows].sum(1)
    for row in split.rows[counts != 1][:1].tolist():
        raise UserError(
            f"{split.origin} gives {split.photos.name(row)} {split.labels[row].sum()} labels. "
            "If images can have any number, set data.multi_label=true."
        )
    return replace(split, labels=split.labels.argmax(1) if split.classes else np.zeros(len(split.labels)))


def as_multi_label(split: Split, separator: str | None) -> Split:
    """Each of a single-label split's classes is read as a list."""
    if split.is_multi_label:
        return split
    lists = [_items(name, separator) for name in split.classes]
    named = [item for own in lists for item in own]
    classes = list(dict.fromkeys(named)) if named == list(split.classes) else ordered_classes(named)
    return replace(split, labels=label_matrix(lists, classes, split.labels), classes=classes)


def _items(text: str, separator: str | None) -> list[str]:
    items = _literal(text)
    if items is None:
        items = text.strip("[]").split(separator.strip() or None) if separator else [text]
    return [class_name(item.strip()) for item in items if item.strip()]


def _literal(text: str) -> list[str] | None:
    """As pandas writes a list into a cell, or a labelling tool an object with one list."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        value = ast.literal_eval(text) if text[:1] in ("[", "{", "(") else None
        (value,) = value.values() if isinstance(value, dict) else [value]
        return list(map(str, value)) if isinstance(value, list | tuple | set) else None
    return None


def evident_separator(split: Split) -> str | None:
    """The one mark that the labels have or else, in a table, a space. Where rows repeat, a list must prove itself."""
    if split.is_multi_label:
        return None
    cells = [name for name in split.classes if _literal(name) is None]
    marks = [mark for mark in SEPARATORS if any(mark in cell for cell in cells)]
    is_from_folders = isinstance(split.images, Files) and not split.tables
    has_lists = len(cells) < len(split.classes)
    marks = marks or [" "] * (any(" " in cell for cell in cells) and not (is_from_folders or has_lists))
    if marks and marks != [" "] and _listed([cell for cell in cells if marks[0] not in cell], " "):
        marks.append(" ")
    if _has_repeated_rows(split):
        marks = [mark for mark in marks if _listed(cells, mark)]
    if len(marks) > 1:
        marks.sort(key=lambda mark: (mark != "|", -sum(mark in cell for cell in cells)))
        first, second = (next(cell for cell in cells if mark in cell) for mark in marks[:2])
        raise UserError(
            f"{split.origin} has labels with '{marks[0]}', as in '{first}', and with '{marks[1]}', as in '{second}'. "
            f"Say which parts them, as in 'data.label_separator={marks[0].strip() or 'space'}'."
        )
    return marks[0] if marks else None


def _has_repeated_rows(split: Split) -> bool:
    if not isinstance(split.images, Files):
        return False
    paths = split.images.path_hashes[split.rows]
    return len(np.unique(np.stack([paths, split.labels[split.rows]], 1), axis=0)) > len(np.unique(paths))


def _listed(classes: Sequence[str], mark: str) -> str | None:
    """A class that is nothing but other classes with `mark` between them."""
    known = set(classes)
    return next((name for name in classes if mark in name and known.issuperset(_items(name, mark))), None)


def hint_at_lists(split: Split) -> list[str]:
    """For a split that is taken to have one label for each image."""
    found = next(filter(None, (_listed(split.classes, mark) for mark in f"{SEPARATORS} ")), None)
    found = found or next((name for name in split.classes if re.fullmatch(r"[\[{].+,.+[\]}]", name)), None)
    return [f"'{found}' counts as one class. If it is a list of labels, set data.multi_label=true"] if found else []
