"""Train image classifiers from a dataset, an augmentation preset and a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cropmill.errors import UserError

if TYPE_CHECKING:  # the command line imports this package, and must not wait for torch
    import torch

    from cropmill.training.datamodule import ImageData

__all__ = ["UserError", "load_data", "load_model"]


def load_data(
    *overrides: str, device: "torch.device | str" = "cpu", config_dir: str | Path | None = None
) -> "ImageData":
    """A LightningDataModule, set up, from the same words as the command line: `load_data("data=cifar10")`.

    Its batches arrive on `device`, or under a Trainer on the Trainer's device.
    """
    from cropmill.config.compose import compose
    from cropmill.config.trust import findable
    from cropmill.config.settings import Settings
    from cropmill.training.datamodule import ImageData

    config = compose("train", overrides, config_dir)
    with findable(config, config_dir):
        return ImageData.from_settings(Settings.of(config), device)


def load_model(
    path: str | Path, *, trust: Sequence[str] = (), config_dir: str | Path | None = None
) -> "torch.nn.Module":
    """The network in a checkpoint, or a run folder's best one, in eval mode. `.classes` names its outputs.

    A network from your own module is rebuilt only if `trust` names that module, or `config_dir` its config folder.
    """
    from cropmill.runs.trained import Trained

    return Trained.load(Path(path), trust, config_dir).network
