"""From a description that a checkpoint can carry to a network."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

from cropmill.arguments import call, locate, parameters_of
from cropmill.augment.normalisation import Normalisation
from cropmill.augment.plan import CropMode
from cropmill.errors import UserError

SMALL_STEM_UP_TO = 64  # pixels


class PretrainedInput(NamedTuple):
    """The input that pretrained weights were trained on."""

    normalisation: Normalisation
    interpolation: str
    crop_fraction: float
    size: tuple[int, int]
    num_classes: int
    crop_mode: CropMode = "center"

    @property
    def resampling(self) -> Literal["bilinear", "bicubic"]:
        return "bilinear" if self.interpolation == "bilinear" else "bicubic"


def logits_in(output: Any) -> torch.Tensor:
    """A network may return more than its logits: after them in a tuple, or beside `logits` in a mapping."""
    return (
        output["logits"] if isinstance(output, Mapping) else output[0] if isinstance(output, tuple | list) else output
    )


def cannot_build(library: str, name: str, options: dict[str, Any], error: Exception) -> UserError:
    reason = " ".join(str(error).split()).rstrip(".!")
    size = "data.image_size and " if options.keys() & {"img_size", "image_size"} else ""
    return UserError(f"{library} cannot build {name} with {options}: {reason}. Check {size}the model's keys.")


def expected_input(target: str, options: dict[str, Any]) -> PretrainedInput | None:
    """A target tells this through an attribute `expected_input`: a function of the model's keys."""
    tell = getattr(locate(target), "expected_input", None)
    return None if tell is None else call(tell, options, {}, "model")


@dataclass(frozen=True)
class Architecture:
    target: str
    num_classes: int
    channels: int
    image_size: tuple[int, int]
    small_stem: bool = False
    drop_path: float = 0.0
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(self.options.get("name") or self.target.rpartition(".")[2])

    def build(self, pretrained: bool = False) -> nn.Module:
        maker = locate(self.target)
        takes = parameters_of(maker)
        if pretrained and "pretrained" not in takes:
            raise UserError(
                f"{self.name} has no pretrained weights. Set model.pretrained=false, or choose model=resnet18."
            )
        if self.drop_path and "drop_path" not in takes:
            raise UserError(f"{self.name} has no stochastic depth. Set model.drop_path=0.")
        offered = {
            key: getattr(self, key) for key in ("num_classes", "channels", "image_size", "small_stem", "drop_path")
        }
        network = call(maker, offered | {"pretrained": pretrained}, self.options, "model")
        if not isinstance(network, nn.Module):
            raise UserError(f"{self.target} should return a torch.nn.Module, but returned {type(network).__name__}.")
        return network

    @torch.no_grad()
    def output_of(self, network: nn.Module) -> object:
        return network.eval()(torch.zeros(1, self.channels, *self.image_size))

    def try_out(self, network: nn.Module, size: tuple[int, int]) -> None:
        """Find now, and say plainly, that a network can't take these images."""
        training = network.training
        try:
            with torch.no_grad():
                shape = tuple(logits_in(network.eval()(torch.zeros(1, self.channels, *size))).shape)
        except (RuntimeError, AssertionError, ValueError) as error:
            reason = (str(error) or "a check of its own fails").splitlines()[0].rstrip(".")
            raise UserError(
                f"{self.name} can't take {size[0]}×{size[1]} images with {self.channels} channel(s): "
                f"{reason}. Change data.image_size or data.eval_size, or the model."
            ) from error
        network.train(training)
        if shape != (1, self.num_classes):
            raise UserError(f"{self.name} gives {shape[1:]} outputs for {self.num_classes} classes. Use `num_classes`.")
