"""Where a run's figures go besides metrics.csv."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

from cropmill.runs.folder import shown
from cropmill.training.metrics import Outcomes


class Tracker:
    """This one, for `logger=csv`, does nothing."""

    def log(self, row: Mapping[str, float]) -> None:
        pass

    def log_classes(self, split: str, outcomes: Outcomes, classes: Sequence[str]) -> None:
        pass

    def log_images(self, name: str, images: Sequence[tuple[Image.Image, str]]) -> None:
        pass

    def finish(self, succeeded: bool) -> str | None:
        """Returns a line that says where to look."""
        return None


class TensorBoard(Tracker):
    def __init__(self, folder: Path, first_step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._folder = folder
        self._writer = SummaryWriter(str(folder), purge_step=first_step + 1 if first_step else None)

    def log(self, row: Mapping[str, float]) -> None:
        for key in row.keys() - {"step"}:
            self._writer.add_scalar(key, row[key], row["step"])

    def finish(self, succeeded: bool) -> str:
        self._writer.close()
        return f"To see the curves: tensorboard --logdir {shlex.quote(shown(self._folder))}"
