"""metrics.csv: a row each time that figures are logged, and a column for each figure."""

import csv
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from cropmill.errors import UserError
from cropmill.files import atomically, writing

FIGURES = ("loss", "top1", "top5", "mean_per_class")


def columns_for(figures: Sequence[str]) -> list[str]:
    scores = (f"{split}/{figure}" for split in ("val", "val_ema", "test") for figure in figures)
    return ["step", "epoch", "seconds", "lr", "train/loss", "images_per_second", "data_wait", *scores]


class History:
    def __init__(self, path: Path, keep_rows: int, keep_test: bool = False, figures: Sequence[str] = FIGURES) -> None:
        """Rows after the first `keep_rows` are from steps that a resumed run will take again, and are cut off.

        `keep_test` spares a test score that follows them, which is that of a run that is being extended.
        """
        self._path = path
        with writing(path):
            lines = path.read_bytes().splitlines(keepends=True) if keep_rows and path.exists() else []
            following = next(csv.DictReader(map(bytes.decode, lines[:1] + lines[keep_rows + 1 :][:1])), {})
            lines = lines[: keep_rows + 1 + bool(keep_test and following.get("test/loss"))]
            self._open(next(csv.reader(map(bytes.decode, lines)), columns_for(figures)))
            self._file.truncate(sum(map(len, lines)))
            if not lines:
                self._writer.writeheader()
        self.rows = max(len(lines) - 1, 0)

    def _open(self, columns: Sequence[str]) -> None:
        self._file = self._path.open("a", encoding="utf-8", newline="", buffering=1)
        self._writer = csv.DictWriter(self._file, columns, lineterminator="\n")

    def _widen(self, columns: list[str]) -> None:
        self._file.close()
        rows = list(csv.DictReader(self._path.read_text("utf-8").splitlines()))
        with atomically(self._path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        self._open(columns)

    def add(self, row: Mapping[str, float]) -> None:
        with writing(self._path):
            if new := [name for name in row if name not in self._writer.fieldnames]:
                self._widen([*self._writer.fieldnames, *new])
            self._writer.writerow(
                {key: value if isinstance(value, int) else f"{value:.6g}" for key, value in row.items()}
            )
        self.rows += 1

    def sync(self) -> int:
        with writing(self._path):
            os.fsync(self._file.fileno())
        return self.rows


def read_history(path: Path) -> list[dict[str, float]]:
    """The whole rows so far. The file may be growing."""
    lines = path.read_text("utf-8", errors="replace").split("\n")[:-1] if path.exists() else []
    try:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(lines)]
    except (ValueError, TypeError):
        raise UserError(f"{path} is no longer as cropmill wrote it. Restore it, or delete it.") from None


def monitored(row: Mapping[str, float], name: str, sign: int) -> float | None:
    """A row's value of a figure. Of a validation figure, it is the better of the raw weights' and their average's."""
    values = [row[key] for key in (name, name.replace("val/", "val_ema/", 1)) if key in row]
    return max(values, key=lambda value: sign * value, default=None)
