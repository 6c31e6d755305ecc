"""Files of predictions: CSV, or JSON Lines."""

import csv
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.lib.format import write_array_header_1_0
from torch import Tensor

from cropmill.augment.random import Array
from cropmill.data.split import Split
from cropmill.files import cell, writing
from cropmill.training.task import Task


def scored_rows(task: Task, split: Split, answers: Tensor, kinds: Iterable[str]) -> list[dict[str, Any]]:
    """`answers` are for the split's images in the order of their indices, and `kinds` name each one's split."""
    photos = split.photos
    return [
        {"path": photos.name(row), **task.prediction(answer), **task.truth(split.labels[row]), "split": kind}
        for row, answer, kind in zip(sorted(split.rows.tolist()), answers.tolist(), kinds, strict=True)
    ]


@contextmanager
def prediction_file(path: Path) -> Iterator[Callable[[Sequence[Mapping[str, Any]]], None]]:
    """Gives a function that adds rows. They reach the file at once, so an interrupted job loses none."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            table = csv.writer(file)

            def add(rows: Sequence[Mapping[str, Any]]) -> None:
                if path.suffix.lower() == ".jsonl":
                    file.writelines(json.dumps(row) + "\n" for row in rows)
                elif rows:
                    table.writerows([] if file.tell() else [rows[0]])
                    table.writerows(
                        [cell("|".join(own) if isinstance(own, list) else own) for own in row.values()] for row in rows
                    )
                file.flush()

            yield add


@contextmanager
def embedding_file(path: Path) -> Iterator[Callable[[Array], None]]:
    """The same for a .npy file of float32 rows. NumPy leaves room in its header for the count to grow."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            count = 0

            def add(rows: Array) -> None:
                nonlocal count
                count += len(rows)
                file.seek(0)
                write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (count, rows.shape[1])})
                file.seek(0, os.SEEK_END)
                file.write(rows.astype("<f4").tobytes())

            yield add
