"""Files of predictions: CSV, or JSON Lines."""

import csv
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.lib.format import write_array_header_1_0

from cropmill.augment.random import Array
from cropmill.files import cell, writing


def prediction(path: str, names: Sequence[str], probabilities: Sequence[float]) -> dict[str, Any]:
    row: dict[str, Any] = {"path": path}
    for place, (name, probability) in enumerate(zip(names, probabilities, strict=True), 1):
        suffix = f"_{place}" if place > 1 else ""
        row |= {f"label{suffix}": name, f"probability{suffix}": float(f"{probability:.6g}")}
    return row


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
                    table.writerows(map(cell, row.values()) for row in rows)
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
