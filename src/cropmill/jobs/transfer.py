"""What is done with trained weights before the first step: running the frozen stages, a probe, and an audit."""

from dataclasses import replace

from torch import Tensor, nn

from cropmill.config.idle import given_keys, no_effect
from cropmill.config.settings import Settings
from cropmill.config.trust import outside_names
from cropmill.console import say
from cropmill.data.split import Split
from cropmill.errors import UserError
from cropmill.launch.cluster import is_first_rank
from cropmill.launch.job import Job
from cropmill.models.cut import Cut, entry_of, inputs_of
from cropmill.models.parts import head_of, stage_numbers
from cropmill.models.weights import load_weights
from cropmill.reports.suspects import write_suspects
from cropmill.runs import checkpoint
from cropmill.runs.recovery import ResumePoint
from cropmill.training.audit import belief_in, isolation, out_of_fold
from cropmill.training.datamodule import ImageData
from cropmill.training.hardware import Hardware
from cropmill.training.module import Classifier
from cropmill.training.probe import FOLDS, Examples, fit_head, refuse_unless_linear, share_unexplained
from cropmill.training.run import Run
from cropmill.training.trunk import Trunk

MOST_UNEXPLAINED, LEAST_GAIN = 0.3, 0.8


def why_pixels_are_needed(job: Job, settings: Settings, views: float = 1) -> str | None:
    """What keeps a job from training on the frozen stages' cached output."""
    data, aug, model = settings.data, settings.aug, settings.model
    views = views if model.cached_views is None else model.cached_views
    chosen = [key for key in given_keys(job.overrides) if key.startswith(("aug", "data.flip", "data.recipe.crop"))]
    reasons = {
        "no stage stays frozen": not model.has_trunk,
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


def refuse_idle_cache(job: Job, settings: Settings) -> None:
    if settings.model.token_drop and not settings.model.cached_views and job.was_given("model.token_drop"):
        raise no_effect("model.token_drop", "this run caches no tokens")
    if settings.model.cached_views and (reason := why_pixels_are_needed(job, settings)):
        raise UserError(f"model.cached_views can't take effect: {reason}. Change that, or start with it at 0.")


def prepare(job: Job, run: Run, module: Classifier, hardware: Hardware, point: ResumePoint | None) -> float | None:
    """Gives the probe's penalty, if it has fitted one."""
    data, model, network = run.data, run.settings.model, module.network
    probes = model.probe and not point
    if not (probes or model.cached_views):
        return None
    if point:
        load_weights(module, checkpoint.load(point.path)[1]["state_dict"], strict=False)
    with Trunk.of(data, network, hardware) as trunk:
        sample, head = trunk.sample(data.train_split), entry_of(network, 0)
        cut = _cut(job, run, network, sample) if model.cached_views else None
        if probes:
            refuse_unless_linear(network, sample, run.spec.architecture.name)
        entries = ([cut.entry] if cut else []) + [head] * probes
        found = {name: trunk.features(split, entries) for name, split in trunk.splits.items() if entries}
        if cut:
            module.cut, data.features = cut, {name: stores[:1] for name, stores in found.items()}
            for view in range(1, min(model.cached_views or 1, data.epochs)):
                data.features["train"] += trunk.features(data.train_split, [cut.entry], view)
        if not probes:
            return None
        examples = {name: trunk.examples(name, stores[-1]) for name, stores in found.items()}
        run.state.images += len(data.train_split)
        if is_first_rank():
            _audit(run, trunk.splits, examples)
        return fit_head(head_of(network), examples["train"], examples.get("val"))


def is_familiar(data: ImageData, network: nn.Module, hardware: Hardware) -> bool:
    """Whether the network already knows such images: a probe on its features does well on validation, and clearly
    better than one halfway through it. If not, its later stages are of little use until more of them learn."""
    say("Trying the pretrained features on these images.")
    with Trunk.of(data, network, hardware) as trunk:
        middle = entry_of(network, max(max(stage_numbers(network).values()) // 2, 1))
        trunk.pools, entries = [middle], [middle, entry_of(network, 0)]
        if data.settings.model.cached_views:  # the same pass serves the training
            entries.append(entry_of(network, data.settings.model.tail or 0))
        found = {name: trunk.features(split, entries) for name, split in trunk.splits.items()}
        early, late = (
            share_unexplained(*(trunk.examples(name, stores[place]) for name, stores in found.items()))
            for place in (0, 1)
        )
    is_known = late <= min(MOST_UNEXPLAINED, LEAST_GAIN * early)
    say(
        f"A probe's validation loss is {late:.0%} of a guess's, and {early:.0%} halfway through the network: "
        + ("the features suit these images." if is_known else "more of the network has to learn.")
    )
    return is_known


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


def _audit(run: Run, splits: dict[str, Split], examples: dict[str, Examples]) -> None:
    everything = Examples.joined(list(examples.values()))
    if len(everything.labels) >= 2 * FOLDS:
        chances = out_of_fold(everything)
        figures = chances, belief_in(everything.labels, chances), isolation(everything.features)
        write_suspects(run.folder.suspects, splits, *(own.cpu() for own in figures))
