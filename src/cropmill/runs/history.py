"""metrics.csv: a row each time that training is logged or a split is scored."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path

from cropmill.errors import UserError
from cropmill.files import writing

FIGURES = ("loss", "top1", "top5", "mean_per_class")
COLUMNS = (
    "step", "epoch", "seconds", "lr", "train/loss", "images_per_second", "data_wait",
    *(f"{split}/{figure}" for split in ("val", "val_ema", "test") for figure in FIGURES),
)  # fmt: skip


class History:
    def __init__(self, path: Path, keep_rows: int, keep_test: bool = False) -> None:
        """Rows after the first `keep_rows` are from steps that a resumed run will take again, and are cut off.

        `keep_test` spares a test score that follows them, which is that of a run that is being extended.
        """
        self._path = path
        with writing(path):
            lines = path.read_bytes().splitlines(keepends=True) if keep_rows and path.exists() else []
            following = next(csv.DictReader(map(bytes.decode, lines[:1] + lines[keep_rows + 1 :][:1])), {})
            lines = lines[: keep_rows + 1 + bool(keep_test and following.get("test/top1"))]
            self._file = path.open("a", encoding="ascii", newline="", buffering=1)
            self._file.truncate(sum(map(len, lines)))
            self._writer = csv.DictWriter(self._file, COLUMNS, lineterminator="\n")
            if not lines:
                self._writer.writeheader()
        self.rows = max(len(lines) - 1, 0)

    def add(self, row: Mapping[str, float]) -> None:
        with writing(self._path):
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
    lines = path.read_text("ascii", errors="replace").split("\n")[:-1] if path.exists() else []
    try:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(lines)]
    except (ValueError, TypeError):
        raise UserError(f"{path} is no longer as cropmill wrote it. Restore it, or delete it.") from None


def best_top1(row: Mapping[str, float]) -> float | None:
    """A validation row's better accuracy, of the raw weights and their average."""
    return max((row[key] for key in ("val/top1", "val_ema/top1") if key in row), default=None)
