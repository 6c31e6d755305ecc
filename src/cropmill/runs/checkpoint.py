"""The checkpoint format: Lightning's keys, and under "cropmill" all that is needed to use the weights."""

import pickle
import shutil
import zipfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from cropmill.arguments import Positive, checked
from cropmill.augment.preprocessing import Preprocessing
from cropmill.errors import UserError
from cropmill.models.build import Architecture
from cropmill.files import atomically
from cropmill.runs.migrations import card_from_format_1

VERSION = 2
PREFIXES = {"raw": "network.", "ema": "ema.network."}


class DamagedError(UserError):
    pass


@dataclass(frozen=True)
class Card:
    """What a set of weights is, and how to feed it."""

    classes: list[str]
    architecture: Architecture
    preprocessing: Preprocessing
    data: dict[str, Any]  # the `data` section of the run's configuration
    images: dict[str, str] | None = None  # which it has trained on, and which were held out: a Provenance
    temperature: Positive = 1.0  # divides the logits, so that the probabilities are calibrated
    finetune_lr_scale: Positive = 1.0  # for a run that starts from these weights
    version: int = VERSION

    def to_plain(self) -> dict[str, Any]:
        return asdict(self) | {"version": VERSION}

    @classmethod
    def from_plain(cls, plain: dict[str, Any], path: Path) -> "Card":
        if plain.get("version", 0) > VERSION:
            raise UserError(f"{path} was written by a newer cropmill (format {plain['version']}). Upgrade cropmill.")
        with suppress(KeyError, TypeError, AttributeError):  # what is amiss is named below
            plain = card_from_format_1(plain) if plain["version"] == 1 else plain
        return checked(cls, plain, f"{path}'s description")


def save(checkpoint: dict[str, Any], path: Path, also: Path | None = None) -> None:
    """`also` is replaced first, so that `path` never tells of a best checkpoint that isn't there."""
    with atomically(path) as temporary:
        with temporary.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch hides a failed write behind the error that closing its archive gives
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None
        if also:
            with atomically(also) as copy:
                shutil.copyfile(temporary, copy)


def load(path: Path) -> tuple[Card, dict[str, Any]]:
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
    return Card.from_plain(checkpoint["cropmill"], path), checkpoint


def network_weights(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The weights that were scored: the raw ones, or their moving average."""
    prefix = PREFIXES[checkpoint["weights"]]
    return {
        key.removeprefix(prefix): value for key, value in checkpoint["state_dict"].items() if key.startswith(prefix)
    }
