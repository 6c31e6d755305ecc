"""timm's models."""

from contextlib import nullcontext
from typing import Any

import timm
from torch import nn

from cropmill.augment.normalisation import Normalisation
from cropmill.errors import UserError, closest
from cropmill.models.build import PretrainedInput, cannot_build
from cropmill.models.parts import blur_before_strides, shrink_stem
from cropmill.storage.hub import fetching

# These would have timm read another file or contact a host of the config's choosing.
REFUSED = ("checkpoint_path", "pretrained_cfg", "pretrained_cfg_overlay", "cache_dir")


def _config(name: str) -> Any:
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise UserError(f"timm has no model '{name}'{closest(architecture, timm.list_models())}.")
    if tag and name not in (tagged := timm.list_pretrained(f"{architecture}.*")):
        raise UserError(f"timm has no weights '{name}'{closest(name, tagged)}.")
    return timm.get_pretrained_cfg(name)


def timm_model(
    name: str,
    num_classes: int,
    channels: int,
    image_size: tuple[int, int],
    pretrained: bool,
    small_stem: bool,
    drop_path: float,
    blurpool: bool = False,
    **options: Any,
) -> nn.Module:
    config = _config(name)
    for key in options.keys() & REFUSED:
        raise UserError(f"model.{key} isn't passed to timm. To start from a file, use model.init_from.")
    if pretrained and not (config and config.has_weights):
        raise UserError(f"timm has no pretrained weights for '{name}'. Set model.pretrained=false.")
    takes_one_size = bool(config and config.fixed_input_size)
    if takes_one_size:
        options = {"img_size": image_size} | options
    if name.startswith(("vit_", "deit")) and "patch" in name:
        takes_any_size = not timm.models.is_model_in_modules(name.partition(".")[0], ["vision_transformer_relpos"])
        options = dict.fromkeys(("dynamic_img_size", "dynamic_img_pad") if takes_any_size else (), True) | options
        options = ({"patch_size": -(-min(image_size) // 8)} if small_stem else {}) | options
    if drop_path:
        options["drop_path_rate"] = drop_path
    remedy = "Try again, copy ~/.cache/huggingface from a machine that has them, or set model.pretrained=false."
    try:
        with fetching(f"the weights {config.hf_hub_id or config.url}", remedy) if pretrained else nullcontext():
            network = timm.create_model(name, pretrained, num_classes=num_classes, in_chans=channels, **options)
    except (TypeError, AssertionError, ValueError, RuntimeError, ArithmeticError, LookupError) as error:
        raise cannot_build("timm", name, options, error) from error
    if small_stem and not takes_one_size:
        shrink_stem(network)
    if blurpool:
        blur_before_strides(network)
    return network


def _expected_input(name: str) -> PretrainedInput | None:
    config = _config(name)
    if config is None:
        return None
    normalisation = Normalisation(tuple(config.mean), tuple(config.std))
    fraction, size = min(config.crop_pct, 1), config.input_size[1:]
    return PretrainedInput(normalisation, config.interpolation, fraction, size, config.num_classes, config.crop_mode)


timm_model.expected_input = _expected_input  # type: ignore[attr-defined]
