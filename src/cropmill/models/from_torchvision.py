"""torchvision's classifiers."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision import models

from cropmill.augment.normalisation import Normalisation
from cropmill.errors import UserError, closest
from cropmill.models.build import PretrainedInput, cannot_build
from cropmill.models.parts import first_conv, replace_module, shrink_stem
from cropmill.models.weights import load_weights
from cropmill.storage.download import Remote, fetch

# Their weights expect pixels from -1 to 1, and their side heads would change what `forward` returns.
INCEPTIONS = ("googlenet", "inception_v3")


def _weights(name: str) -> Any:
    known = models.list_models(models)
    if name not in known:
        raise UserError(f"torchvision has no classifier '{name}'{closest(name, known)}.")
    return models.get_model_weights(name)["DEFAULT"]


def torchvision_model(
    name: str,
    num_classes: int,
    channels: int,
    image_size: tuple[int, int],
    pretrained: bool,
    small_stem: bool,
    drop_path: float,
    **options: Any,
) -> nn.Module:
    weights = _weights(name)
    if name in INCEPTIONS:
        options = {"aux_logits": False, "init_weights": True} | options
    if name.startswith("vit_"):
        options = {"image_size": image_size[0]} | options
    if drop_path:
        options["stochastic_depth_prob"] = drop_path
    try:
        network: nn.Module = models.get_model(name, weights=None, num_classes=num_classes, **options)
    except (TypeError, AssertionError, ValueError, RuntimeError, ArithmeticError, LookupError) as error:
        raise cannot_build("torchvision", name, options, error) from error
    stem_name, stem = first_conv(network)
    if channels != stem.in_channels:
        shape: Any = {"kernel_size": stem.kernel_size, "stride": stem.stride, "padding": stem.padding}
        replace_module(network, stem_name, nn.Conv2d(channels, stem.out_channels, **shape, bias=stem.bias is not None))
    if pretrained:
        _load(network, name, weights, f"{stem_name}.weight")
    if small_stem and not name.startswith(("vit_", "swin_", "maxvit_", *INCEPTIONS)):
        shrink_stem(network)
    return network


def _load(network: nn.Module, name: str, weights: Any, stem: str) -> None:
    digits = torch.hub.HASH_REGEX.search(weights.url.rpartition("/")[2])  # a file's name has its checksum's first
    remote = Remote(weights.url, f"sha256:{digits[1] if digits else ''}")
    fetch(remote, Path(torch.hub.get_dir(), "checkpoints"), None, "set model.pretrained=false")  # where torch looks
    trained = models.get_model(name, weights=weights).state_dict()
    own = network.state_dict()
    if own[stem].shape[1] == 1:
        trained[stem] = trained[stem].sum(1, keepdim=True)
    misfits = [key for key in own if own[key].shape != trained[key].shape]
    for key in (key for key in misfits if len(trained[key]) != 1000):  # the head alone may differ
        raise UserError(
            f"{name}'s weights '{key}' don't fit these images. Set data.image_size={weights.transforms().crop_size[0]}."
        )
    load_weights(network, {key: own[key] if key in misfits else trained[key] for key in own})


def _expected_input(name: str) -> PretrainedInput:
    preset = _weights(name).transforms()
    mean, std = ((0.5,) * 3,) * 2 if name in INCEPTIONS else (tuple(preset.mean), tuple(preset.std))
    side, interpolation = preset.crop_size[0], getattr(preset.interpolation, "value", preset.interpolation)
    return PretrainedInput(Normalisation(mean, std), interpolation, side / preset.resize_size[0], (side, side), 1000)


torchvision_model.expected_input = _expected_input  # type: ignore[attr-defined]
