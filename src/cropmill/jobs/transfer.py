"""What is done with trained weights before the first step: running the frozen stages, a probe, and an audit."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from cropmill.config.idle import given_keys, no_effect
from cropmill.config.settings import Settings
from cropmill.config.trust import outside_names
from cropmill.console import say
from cropmill.data.loading.features import Features
from cropmill.data.split import Split
from cropmill.errors import UserError
from cropmill.launch.cluster import is_first_rank
from cropmill.launch.job import Job
from cropmill.models.build import logits_in
from cropmill.models.cut import Cut, entry_of, inputs_of, is_close
from cropmill.models.parts import head_of
from cropmill.models.weights import load_weights
from cropmill.reports.suspects import write_suspects
from cropmill.runs import checkpoint
from cropmill.runs.recovery import ResumePoint
from cropmill.training.audit import belief_in, isolation, out_of_fold
from cropmill.training.hardware import Hardware
from cropmill.training.module import Classifier
from cropmill.training.probe import FOLDS, Examples, best_head
from cropmill.training.run import Run
from cropmill.training.trunk import Trunk


def why_pixels_are_needed(job: Job, settings: Settings, views: float = 1) -> str | None:
    """What keeps a job from training on the frozen stages' cached output."""
    data, aug, model = settings.data, settings.aug, settings.model
    views = views if model.cached_views is None else model.cached_views
    chosen = [key for key in given_keys(job.overrides) if key.startswith(("aug", "data.flip", "data.recipe.crop"))]
    reasons = {
        "no stage stays frozen": not model.freeze or model.unfreeze,
        "a module or callback of your own may need the images": outside_names(job.config["callbacks"])
        or settings.module["_target_"] != "cropmill.Classifier",
        "mixup, cutmix and aug.views work on batches of images": aug.mixup or aug.cutmix or aug.views > 1,
        f"one view is evaluation's, which leaves {', '.join(chosen)} nothing to do": chosen
        and views == 1
        and settings.trainer.max_epochs != 0,
        "the images' size changes": data.start_size or data.eval_size not in (None, data.image_size),
        "data.cache is none": data.cache == "none",
        "FSDP shards the frozen stages too": settings.trainer.strategy == "fsdp",
        "model.compile and model.cuda_graph take the network whole": model.compile or model.cuda_graph,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def prepare(job: Job, run: Run, module: Classifier, hardware: Hardware, point: ResumePoint | None) -> float | None:
    """Gives the probe's penalty, if it has fitted one."""
    data, model, network = run.data, run.settings.model, module.network
    probes = model.probe and not point
    if not (probes or model.cached_views):
        return None
    if model.cached_views and (reason := why_pixels_are_needed(job, run.settings)):
        raise UserError(f"model.cached_views can't take effect: {reason}. Set model.cached_views=0.")
    if point:
        load_weights(module, checkpoint.load(point.path)[1]["state_dict"], strict=False)
    data.check_scored()
    splits = {name: split for name, split in data.dataset.splits.items() if name != "test"}
    modes = {own: own.training for own in network.modules()}
    trunk = Trunk(data, network.to(hardware.own_device).eval(), hardware.own_device, hardware.precision)
    sample = trunk.sample(data.train_split)
    cut = _cut(job, run, network, sample) if model.cached_views else None
    entries = list(dict.fromkeys([*([cut.entry] if cut else []), *([entry_of(network, 0)] if probes else [])]))
    if probes:
        _refuse_unless_linear(run, network, sample)
    found = {name: trunk.features(split, entries) for name, split in splits.items() if entries}
    if cut:
        module.cut, data.features = cut, {name: stores[:1] for name, stores in found.items()}
        for view in range(1, min(model.cached_views or 1, data.epochs)):
            data.features["train"] += trunk.features(data.train_split, [cut.entry], view)
    penalty = None
    if probes:
        examples = {name: _examples(run, splits[name], stores[-1], trunk.device) for name, stores in found.items()}
        penalty = _fit_head(head_of(network), examples, len(data.classes))
        run.state.images += len(data.train_split)
        if is_first_rank():
            _audit(run, splits, examples)
    network.cpu()
    for own, training in modes.items():
        own.training = training
    return penalty


def _cut(job: Job, run: Run, network: nn.Module, sample: Tensor) -> Cut | None:
    """What a tier has asked for, and this network can't do, is left out."""
    model = run.settings.model
    cut = Cut.of(network, model.tail or 0, sample)
    if cut is None:
        _give_up(job, run, "cached_views", f"{run.spec.architecture.name} can't be cut before its trained stages")
    if cut and model.token_drop and cut.takes_fewer_tokens(network, *inputs_of(network, [cut.entry], sample)):
        cut.token_drop = model.token_drop
    elif model.token_drop:
        _give_up(job, run, "token_drop", "the trained stages take no cached tokens that could be left out")
    return cut


def _give_up(job: Job, run: Run, key: str, reason: str) -> None:
    if job.was_given(f"model.{key}"):
        raise no_effect(f"model.{key}", reason)
    if key == "cached_views":
        say(f"note: {reason}, so the frozen ones run in every step")
    job.config["model"][key] = 0
    if is_first_rank():
        run.folder.write_config(job.config)
    run.settings = run.data.settings = replace(run.settings, model=replace(run.settings.model, **{key: 0}))  # type: ignore[arg-type]


def _pooled(features: Tensor) -> Tensor:
    """A head may be a 1×1 convolution, with the pooling after it."""
    return features.flatten(2).mean(2) if features.ndim > 2 else features


@torch.no_grad()
def _refuse_unless_linear(run: Run, network: nn.Module, sample: Tensor) -> None:
    head = head_of(network)
    if isinstance(head, nn.Linear | nn.Conv2d):
        features, weight = _pooled(*inputs_of(network, [entry_of(network, 0)], sample)), head.weight.flatten(1)
        own, kept = torch.randn_like(weight), weight.clone()  # a new head may be all 0
        if features.shape[1] == weight.shape[1]:
            head.weight.copy_(own.view_as(head.weight))
            logits = logits_in(network(sample))
            head.weight.copy_(kept.view_as(head.weight))
            if is_close(logits, nn.functional.linear(features, own, head.bias)):
                return
    raise UserError(
        f"model.probe needs a network whose logits come from one linear layer, and {run.spec.architecture.name}'s "
        "don't. Set model.probe=false, and trainer.max_epochs to 1 or more."
    )


def _examples(run: Run, split: Split, store: Features, device: torch.device) -> Examples:
    parts = (_pooled(store[split.rows[at : at + 1024]]) for at in range(0, len(split), 1024))
    features, labels = torch.cat(list(parts)), torch.from_numpy(split.labels[split.rows])
    if not features.isfinite().all():
        raise UserError(f"the network's features for {split.origin} aren't finite. Try trainer.precision=32-true.")
    strata = torch.from_numpy(split.strata[split.rows])
    weights = 1 / strata.bincount()[strata] if run.settings.data.balance else torch.ones(len(split))
    labels = labels.float() if split.is_multi_label else labels
    return Examples(*(own.to(device) for own in (features, labels, weights / weights.mean())))


def _fit_head(layer: nn.Module, examples: dict[str, Examples], classes: int) -> float:
    assert isinstance(layer, nn.Linear | nn.Conv2d)
    head = best_head(examples["train"], examples.get("val"), classes, layer.bias is not None)
    layer.weight.data.copy_(head.weight.view_as(layer.weight))
    if layer.bias is not None:
        layer.bias.data.copy_(head.bias)
    return head.penalty


def _audit(run: Run, splits: dict[str, Split], examples: dict[str, Examples]) -> None:
    everything = Examples(*map(torch.cat, zip(*examples.values(), strict=True)))
    if len(everything.labels) >= 2 * FOLDS:
        chances = out_of_fold(everything, len(run.data.classes))
        figures = chances, belief_in(everything.labels, chances), isolation(everything.features)
        write_suspects(run.folder.suspects, splits, *(own.cpu() for own in figures))
