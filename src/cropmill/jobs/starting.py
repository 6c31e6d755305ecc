"""The network and data that training starts with."""

import inspect
from copy import deepcopy
from dataclasses import replace

import torch
from torch import nn

from cropmill.arguments import locate
from cropmill.augment.preprocessing import Preprocessing
from cropmill.config.settings import ModelSettings, Settings, section
from cropmill.data.loading.loader import Loader
from cropmill.data.loading.order import Order
from cropmill.errors import UserError
from cropmill.files import without_passwords
from cropmill.jobs.clashes import refuse_idle_for_data
from cropmill.jobs.recovered_split import division_for, recovered
from cropmill.jobs.tiers import fitting_tiers, suited
from cropmill.jobs.training_images import provenance_of
from cropmill.jobs.transfer import is_familiar, refuse_idle_cache
from cropmill.launch.job import Job
from cropmill.models.build import SMALL_STEM_UP_TO, Architecture, PretrainedInput
from cropmill.models.parts import head_of
from cropmill.models.weights import load_weights
from cropmill.runs.checkpoint import ModelSpec
from cropmill.runs.folder import RunFolder
from cropmill.runs.signatures import stored_provenance
from cropmill.runs.trained import Trained
from cropmill.training.callbacks.position import seed_host
from cropmill.training.datamodule import ImageData
from cropmill.training.hardware import Hardware
from cropmill.training.inputs import division_of
from cropmill.training.task import task_of

SAMPLE_PIXELS = 5_000_000  # shown to a network that has a method `learn_from`


def start_afresh(job: Job, settings: Settings, hardware: Hardware) -> tuple[ImageData, ModelSpec, nn.Module]:
    """With `model.init_from`, the job's `model` section becomes that of the donor."""
    device, cores = hardware.accelerator, hardware.cores
    donor = settings.model.init_from and Trained.as_stored(
        settings.model.init_from, job.config["trust"], job.config_dir
    )
    model = settings.model
    if (model.freeze or model.unfreeze or model.probe) and not (donor or model.pretrained):
        what = "model.probe" if model.probe else "freezing"
        raise UserError(f"{what} needs trained weights. Set model.pretrained=true, or model.init_from=<run folder>.")
    if donor:
        settings = _with_model_of(donor.spec, job, settings)
        seen = provenance_of(donor.spec, donor.path, job, settings.data, settings.data.threads or cores)
        data = ImageData.from_settings(
            settings, device, cores, expected=_expected_by(donor.spec.preprocessing), donor=seen
        )
        if seen is None:
            unknown = (
                "model.init_from doesn't say what it has trained on. If that includes these images, val is too high"
            )
            data.dataset = replace(data.dataset, notes=[*data.dataset.notes, unknown])
    else:
        data = ImageData.from_settings(settings, device, cores)
    tiers, asked = fitting_tiers(job, settings, device, data.train_split), deepcopy(job.config)
    expected = _expected_by(donor.spec.preprocessing) if donor else None
    for tier in tiers:
        job.config = deepcopy(asked)
        data = ImageData.of_dataset(suited(job, settings, tier), data.dataset, device, data.threads, expected)
        spec, network = _network_for(job, data, donor or None)
        is_settled = not tier.if_familiar or settings.model.tail is not None or job.command != "train"
        if is_settled or tier is tiers[-1] or is_familiar(data, network, hardware):
            return data, spec, network
    return data, *_network_for(job, data, donor or None)


def _network_for(job: Job, data: ImageData, donor: Trained | None) -> tuple[ModelSpec, nn.Module]:
    settings = data.settings
    if job.command == "train":
        refuse_idle_for_data(job, data)
        refuse_idle_cache(job, settings)
    model = settings.model
    size = data.train_pipeline().size
    seed_host(settings.seed)
    torch.manual_seed(settings.seed)
    thresholds = [0.5] * len(data.classes) if settings.data.multi_label else None  # until a validation chooses them
    theirs = donor.spec if donor else None
    keeps_head = theirs is not None and theirs.classes == data.classes and bool(theirs.thresholds) == bool(thresholds)
    if donor:
        architecture = replace(donor.spec.architecture, num_classes=len(data.classes), drop_path=model.drop_path)
        network = _with_weights_of(donor, architecture.build(), keeps_head)
    else:
        small_stem = (
            model.small_stem if model.small_stem is not None else not model.pretrained and max(size) <= SMALL_STEM_UP_TO
        )
        channels = data.preprocessing.channels
        architecture = Architecture(
            model.target, len(data.classes), channels, size, small_stem, model.drop_path, model.options
        )
        if model.small_stem and "small_stem" not in inspect.signature(locate(model.target)).parameters:
            raise UserError(f"model.small_stem can't take effect: {architecture.name} has only one stem. Leave it out.")
        network = architecture.build(model.pretrained)
        if learn_from := getattr(network, "learn_from", None):
            count = max(SAMPLE_PIXELS // (size[0] * size[1]), 1)
            order = Order(data.train_split, count, train=True, seed=settings.seed)
            learn_from(next(iter(Loader(order, data.eval_pipeline, threads=data.threads))).images)
    for own_size in {size, data.eval_pipeline.size, data.train_pipeline(0).size}:
        architecture.try_out(network, own_size)
    assert data.dataset.provenance is not None
    mirror = job.config["data"]["mirror"]
    stored = job.config["data"] | {
        "mirror": mirror and without_passwords(mirror),
        "root": without_passwords(str(job.config["data"]["root"])),
    }
    spec = ModelSpec(data.classes, architecture, data.preprocessing, stored, data.dataset.provenance.to_plain())
    spec = replace(spec, thresholds=thresholds, finetune_lr_scale=model.finetune_lr_scale)
    if not keeps_head:
        task_of(spec).prepare(head_of(network), data.train_split)
    return spec, network


def start_again(
    settings: Settings, spec: ModelSpec, folder: RunFolder, hardware: Hardware
) -> tuple[ImageData, ModelSpec, nn.Module]:
    """As the checkpoint has it, so nothing is downloaded, measured or drawn again."""
    data, threads = settings.data, settings.data.threads or hardware.cores
    if spec.images:
        dataset = division_of(data, threads, spec.preprocessing.pixels).restored(stored_provenance(spec, folder))
    else:
        dataset = recovered(division_for(spec, data, threads), spec, data, folder.read("run.json"), grown=False)
    if dataset is None or dataset.provenance is None:
        raise UserError(
            f"the images in {data.root} aren't those that this run began with: some were added, removed or changed. "
            f"Restore them, or start a new run with model.init_from={folder.shown}."
        )
    if not (data.image_size or data.eval_size):
        settings = replace(settings, data=replace(data, image_size=spec.preprocessing.target.size))
    spec = replace(spec, images=dataset.provenance.to_plain())
    return (
        ImageData(settings, dataset, spec.preprocessing, hardware.accelerator, threads),
        spec,
        spec.architecture.build(),
    )


def _with_model_of(donor: ModelSpec, job: Job, settings: Settings) -> Settings:
    architecture = donor.architecture
    model, fixed = settings.model, {"small_stem": architecture.small_stem, "pretrained": False}
    if job.was_given("model") and model.target != architecture.target:
        raise UserError(f"model.init_from holds a {architecture.name}, which model= doesn't name. Leave model= out.")
    theirs = architecture.options | fixed | {"_target_": architecture.target}
    for key, value in job.config["model"].items():
        is_chosen = job.was_given(f"model.{key}") or (job.was_given("model") and key in model.options)
        if is_chosen and (key in model.options or key in theirs) and theirs.get(key) != value:
            has = f"model.{key}={theirs[key]}" if key in theirs else f"no model.{key}"
            raise UserError(
                f"model.{key}={value} can't take effect: the network comes from model.init_from, a {architecture.name} "
                f"with {has}. Leave it out."
            )
    channels = 1 if architecture.channels == 1 else 3
    if job.was_given("data.channels") and settings.data.channels not in (None, channels):
        raise UserError(f"data.channels can't take effect: model.init_from takes {channels} channel(s). Leave it out.")
    scale = {} if job.was_given("model.finetune_lr_scale") else {"finetune_lr_scale": donor.finetune_lr_scale}
    job.config["model"] = {k: v for k, v in job.config["model"].items() if k not in model.options} | theirs | scale
    model = section(ModelSettings, job.config["model"], "model")
    return replace(settings, model=model, data=replace(settings.data, channels=channels))  # type: ignore[arg-type]


def _expected_by(preprocessing: Preprocessing) -> PretrainedInput:
    target = preprocessing.target
    return PretrainedInput(
        target.normalisation, target.interpolation, target.crop_fraction, target.size, 0, target.crop_mode
    )


def _with_weights_of(donor: Trained, network: nn.Module, keep_head: bool) -> nn.Module:
    head = set() if keep_head else set(head_of(network).parameters())
    fresh = {name: parameter for name, parameter in network.named_parameters() if parameter in head}
    own, theirs = (
        network.state_dict(),
        (donor.network.get_submodule("network") if donor.spec.module else donor.network).state_dict(),
    )
    load_weights(
        network,
        {key: own[key] if key in fresh or own[key].shape != value.shape else value for key, value in theirs.items()},
    )
    return network
