"""The checkpoint format: Lightning's keys, and under "cropmill" all that is needed to use the weights."""

import pickle
import zipfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from cropmill.arguments import Positive, Probability, checked
from cropmill.augment.preprocessing import Preprocessing
from cropmill.errors import UserError
from cropmill.files import atomically
from cropmill.models.build import Architecture
from cropmill.runs.migrations import spec_from_format_1

VERSION = 2


class DamagedError(UserError):
    pass


@dataclass(frozen=True)
class ModelSpec:
    """What a set of weights is, and how to feed it."""

    classes: list[str]
    architecture: Architecture
    preprocessing: Preprocessing
    data: dict[str, Any]  # the `data` section of the run's configuration
    images: dict[str, str] | None = None  # which it has trained on, and which were held out: a Provenance
    module: dict[str, Any] | None = None  # its config, if it has a `forward` of its own and so is part of the model
    temperature: Positive = 1.0  # divides the logits, so that the probabilities are calibrated
    thresholds: list[Probability] | None = None  # with several labels an image: the probability that each class needs
    finetune_lr_scale: Positive = 1.0  # for a run that starts from these weights
    version: int = VERSION

    def to_plain(self) -> dict[str, Any]:
        return asdict(self) | {"version": VERSION}

    @classmethod
    def from_plain(cls, plain: dict[str, Any], path: Path) -> "ModelSpec":
        if plain.get("version", 0) > VERSION:
            raise UserError(f"{path} was written by a newer cropmill (format {plain['version']}). Upgrade cropmill.")
        with suppress(KeyError, TypeError, AttributeError):  # what is amiss is named below
            plain = spec_from_format_1(plain) if plain["version"] == 1 else plain
        return checked(cls, plain, f"{path}'s description")


def save(checkpoint: dict[str, Any], path: Path) -> None:
    """A checkpoint that `weights_only=True` wouldn't load is refused now, and not when it is needed."""
    with atomically(path) as temporary:
        with temporary.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch hides a failed write behind the error that closing its archive gives
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None
        for name in torch.serialization.get_unsafe_globals_in_checkpoint(temporary):
            raise UserError(
                f"the state of a module, callback, optimiser or scheduler holds a {name}, which isn't safe to load. "
                "Keep it to tensors, numbers, strings, lists and dicts."
            )


def load(path: Path) -> tuple[ModelSpec, dict[str, Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch ignores the checksums
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(
            f"{path} isn't a cropmill checkpoint: it holds more than plain data, and loading it could run code. "
            "Give a run folder, or a file from its checkpoints/."
        ) from None
    except Exception as error:
        raise DamagedError(
            f"{path} is damaged, or isn't a checkpoint. Copy it again, or use the run's other one."
        ) from error
    if not (isinstance(checkpoint, dict) and isinstance(checkpoint.get("cropmill"), dict)):
        raise UserError(f"{path} wasn't written by cropmill, so it names no classes. Give a run folder's checkpoint.")
    return ModelSpec.from_plain(checkpoint["cropmill"], path), checkpoint


def scored_weights(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The module's state dict, with the network's weights that were scored: the raw ones, or their moving average."""
    state = checkpoint["state_dict"]
    own = {key: value for key, value in state.items() if not key.startswith("ema.")}
    averaged = {key.removeprefix("ema."): value for key, value in state.items() if key.startswith("ema.")}
    return own | averaged if checkpoint["weights"] == "ema" else own
