"""Train image classifiers from a dataset, an augmentation preset and a model."""

import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cropmill.errors import UserError

if TYPE_CHECKING:  # the command line imports this package, and must not wait for torch
    import torch

    from cropmill.data.loading.loader import Batch
    from cropmill.runs.folder import RunFolder
    from cropmill.training.datamodule import ImageData
    from cropmill.training.module import Classifier

__all__ = ["Batch", "Classifier", "UserError", "load_data", "load_model", "load_runs", "train"]
_HEAVY = {"Batch": "cropmill.data.loading.loader", "Classifier": "cropmill.training.module"}


def __getattr__(name: str) -> object:
    if name not in _HEAVY:
        raise AttributeError(f"module 'cropmill' has no attribute '{name}'")
    return getattr(import_module(_HEAVY[name]), name)


def train(*overrides: str, config_dir: str | Path | None = None) -> "RunFolder":
    """Do one training run, from the same words as the command line. It has `.path`, `.result` and `.config()`.

    On one device it runs in this process, so a `_target_` may be a class in a notebook: `__main__.Focal`.
    """
    from cropmill.commands.notebook import train

    return train(overrides, config_dir)


def load_data(
    *overrides: str, device: "torch.device | str" = "cpu", config_dir: str | Path | None = None
) -> "ImageData":
    """A LightningDataModule, set up, from the same words as the command line: `load_data("data=cifar10")`.

    Its batches arrive on `device`, or under a Trainer on the Trainer's device.
    """
    from cropmill.config.compose import compose, quoted
    from cropmill.config.settings import Settings
    from cropmill.config.trust import findable
    from cropmill.launch.origin import rebased, with_origin
    from cropmill.training.datamodule import ImageData

    folder = None if config_dir is None else str(config_dir)
    config = rebased(compose("train", with_origin(list(map(quoted, overrides)), folder), config_dir), folder)
    with findable(config, config_dir):
        return ImageData.from_settings(Settings.of(config), device)


def load_model(
    path: "str | os.PathLike[str]", *, trust: Sequence[str] = (), config_dir: str | Path | None = None
) -> "torch.nn.Module":
    """The network in a checkpoint, or a run folder's best one, in eval mode. `.classes` names its outputs.

    `.preprocess(paths)` makes its input from image files, and `.preprocessing` says how. With several labels
    an image, it has a class if the sigmoid of that logit reaches the class's entry in `.thresholds`.

    A network from your own module is rebuilt only if `trust` names that module, or `config_dir` its config folder.
    """
    from cropmill.runs.trained import Trained

    return Trained.load(Path(path), trust, config_dir).network


def load_runs(folder: "str | os.PathLike[str]") -> list[dict[str, Any]]:
    """A row for each run under `folder`, ready for `pandas.DataFrame`.

    It has `path` and `status`, figures such as `val/top1`, and every setting by its dotted key.
    """
    from cropmill.reports.study import find_runs

    return [run.row() for run in find_runs(Path(folder).expanduser())]
