"""A network that is ready for use, with its classes and its preprocessing."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from cropmill.arguments import build
from cropmill.augment.plan import Target
from cropmill.augment.preprocessing import Preprocessing
from cropmill.config.idle_rules import is_onnx
from cropmill.config.settings import Settings
from cropmill.config.trust import findable, outside_names, refuse_untrusted
from cropmill.data import Files, Split
from cropmill.data.decoding.policy import settle_policy
from cropmill.data.loading.loader import Loader
from cropmill.data.loading.order import Order
from cropmill.data.sources.wordnet import sorted_ids
from cropmill.errors import UserError
from cropmill.files import given_path, printable
from cropmill.models.build import Architecture, expected_input, logits_in
from cropmill.models.folding import fold_batch_norms
from cropmill.models.temperature import divide_output, fold_temperature
from cropmill.models.weights import load_weights
from cropmill.runs import checkpoint
from cropmill.runs.checkpoint import ModelSpec
from cropmill.runs.code import OwnCode, changes_in
from cropmill.runs.folder import RunFolder
from cropmill.runs.onnx_model import weights_beside


def weights_file(path: Path) -> Path:
    """A run folder stands for its best checkpoint."""
    path = path.expanduser()
    if is_onnx(path):
        raise UserError(
            f"{path} is an ONNX file, which only `cropmill predict` can use. Give the run that it was exported from."
        )
    if path.is_dir():
        folder = RunFolder(path)
        found = next((file for file in (folder.best, path / folder.best.name, folder.last) if file.exists()), None)
        if found is None:
            raise UserError(f"{path} has no checkpoints/best.ckpt. Give the folder of one run that has trained.")
        path = found
    if not path.is_file():
        raise UserError(f"there is no {path}. Give a run folder or a checkpoint file.")
    return path


def files_of(ckpt: object) -> list[Path]:
    """What `ckpt=` reads, and the rest of its run."""
    if ckpt is None:
        return []
    if is_onnx(ckpt):
        return [given_path(ckpt), weights_beside(given_path(ckpt))]
    path = weights_file(given_path(ckpt))
    return [path, *(folder.files if (folder := RunFolder.holding(path)) else [])]


def read_weights(path: Path) -> tuple[ModelSpec, dict[str, torch.Tensor], str]:
    """From a run folder, a checkpoint or an exported .safetensors file. The last says which weights they are."""
    path = weights_file(path)
    if path.suffix != ".safetensors":
        spec, stored = checkpoint.load(path)
        state = checkpoint.scored_weights(stored)
        if not spec.module:
            state = {key.removeprefix("network."): value for key, value in state.items() if key.startswith("network.")}
        return spec, state, stored["weights"]
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            spec = ModelSpec.from_plain(json.loads(file.metadata()["cropmill"]), path)
            return spec, {key: file.get_tensor(key) for key in file.keys()}, "exported"  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise UserError(f"{path} is damaged, or wasn't written by `cropmill export`. Export it again.") from None


def preprocess(preprocessing: Preprocessing, paths: Sequence[str | Path]) -> torch.Tensor:
    """One batch of the images in these files, as the model saw its validation images."""
    split = Split(Files(Path.cwd(), paths), np.zeros(len(paths)), ["unknown"])
    settle_policy([split], preprocessing.pixels, 1)
    return next(iter(Loader(Order(split, len(paths), train=False), preprocessing.pipeline()))).images


def code_named_by(spec: ModelSpec) -> dict[str, Any]:
    model = spec.architecture.options | {"_target_": spec.architecture.target}
    return {"model": model, "module": spec.module, "aug": {"eval": spec.preprocessing.ops}}


def build_model(spec: ModelSpec) -> nn.Module:
    """With no weights yet. Whatever else the network returns, this returns the logits."""
    network = spec.architecture.build()
    if spec.module:
        return build(spec.module, {"network": network, "num_classes": len(spec.classes)}, "module")
    if not spec.architecture.target.startswith("cropmill.") and not isinstance(
        spec.architecture.output_of(network), torch.Tensor
    ):
        network.register_forward_hook(_only_logits)
    return network


def _only_logits(network: nn.Module, inputs: object, output: object) -> torch.Tensor:
    return logits_in(output)


@dataclass(frozen=True)
class Trained:
    network: nn.Module
    spec: ModelSpec
    weights: str
    path: Path | None = None

    @classmethod
    def load(cls, path: Path, trust: Sequence[str] = (), config_dir: str | Path | None = None) -> "Trained":
        """Its logits are calibrated. The spec's temperature is what a state dict of it would still need."""
        trained = cls.as_stored(path, trust, config_dir)
        spec = trained.spec
        if spec.temperature == 1:
            return trained
        shape = (1, spec.preprocessing.channels, *spec.architecture.image_size)
        example = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        if fold_temperature(trained.network, spec.temperature, example):
            return replace(trained, spec=replace(spec, temperature=1.0))
        divide_output(trained.network, spec.temperature)
        return trained

    @classmethod
    def as_stored(cls, path: Path, trust: Sequence[str] = (), config_dir: str | Path | None = None) -> "Trained":
        spec, state, weights = read_weights(path)
        refuse_untrusted(code_named_by(spec), str(path), trust, config_dir)
        with findable(code_named_by(spec), config_dir), torch.random.fork_rng([]):
            network = build_model(spec)
            spec.preprocessing.pipeline()  # imports any ops of the user's while they can be found
        folder = RunFolder.holding(weights_file(path))
        if folder and (change := changes_in(OwnCode(outside_names(code_named_by(spec))), folder)):
            logging.getLogger("cropmill").warning(
                "warning: %s. The model may now give other answers.", printable(change)
            )
        try:
            load_weights(network, state)
        except RuntimeError as error:
            raise UserError(
                f"the weights in {path} don't fit {spec.architecture.name} as it is now: "
                f"{str(error).splitlines()[1].strip()[:200]} Use the version of the code that trained them."
            ) from error
        return cls(network, spec, weights, weights_file(path))._ready()

    @classmethod
    def published(cls, settings: Settings) -> "Trained":
        """A pretrained ImageNet classifier, fed as its authors fed it."""
        model = settings.model
        expected = expected_input(model.target, model.options) if model.pretrained else None
        if expected is None:
            raise UserError("there is no model to use. Add ckpt=<run folder>, or model=resnet50 model.pretrained=true.")
        if expected.num_classes != len(sorted_ids()):
            raise UserError(
                f"{model.options['name']}'s weights have no head for ImageNet-1k. Fine-tune it, or choose others."
            )
        architecture = Architecture(model.target, expected.num_classes, 3, expected.size, options=model.options)
        target = Target(expected.size, expected.normalisation, expected.resampling, expected.crop_fraction)
        target = replace(target, crop_mode=expected.crop_mode)
        spec = ModelSpec(list(sorted_ids()), architecture, Preprocessing(["Resize", "CenterCrop"], target), {})
        return cls(architecture.build(pretrained=True), spec, "pretrained")._ready()

    def for_scoring(self, sizes: Iterable[tuple[int, int]]) -> nn.Module:
        """The network, known to take images of these sizes, with its batch norms folded away."""
        for size in sizes:
            self.spec.architecture.try_out(self.network, size)
        return fold_batch_norms(self.network)

    def _ready(self) -> "Trained":
        model: Any = self.network.eval()
        model.classes, model.preprocessing = self.spec.classes, self.spec.preprocessing
        model.thresholds = self.spec.thresholds
        model.preprocess = partial(preprocess, self.spec.preprocessing)
        return self
