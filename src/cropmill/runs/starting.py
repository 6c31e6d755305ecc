"""The network and data that training starts with."""

from dataclasses import replace

import torch
from torch import nn

from cropmill.augment.preprocessing import Preprocessing
from cropmill.data.loader import Loader
from cropmill.data.order import Order
from cropmill.errors import UserError
from cropmill.models.build import SMALL_STEM_UP_TO, Architecture, Expected
from cropmill.models.parts import head_of
from cropmill.runs.checkpoint import Card
from cropmill.runs.job import Job
from cropmill.runs.trained import Trained
from cropmill.settings import Settings
from cropmill.training.datamodule import ImageData
from cropmill.training.inputs import open_dataset

SAMPLE_PIXELS = 5_000_000  # shown to a network that has a method `learn_from`


def start_afresh(job: Job, settings: Settings, cores: int) -> tuple[ImageData, Card, nn.Module]:
    model = settings.model
    donor = Trained.load(model.init_from, job.config["trust"], job.config_dir) if model.init_from else None
    if donor and job.was_given("model") and _identity(donor.card.architecture) != (model.target, model.options):
        raise UserError(
            f"model.init_from holds a {donor.card.architecture.name}, which model= doesn't name. Leave model= out."
        )
    if (model.freeze or model.unfreeze) and not (donor or model.pretrained):
        raise UserError("freezing needs trained weights. Set model.pretrained=true, or model.init_from=<run folder>.")
    if donor:
        settings = replace(
            settings, data=replace(settings.data, channels=1 if donor.card.architecture.channels == 1 else 3)
        )
    data = ImageData.from_settings(
        settings, cores=cores, expected=_expected_by(donor.card.preprocessing) if donor else None
    )
    size = data.train_pipeline().size
    torch.manual_seed(settings.seed)
    if donor:
        architecture = replace(donor.card.architecture, num_classes=len(data.classes), drop_path=model.drop_path)
        network = _with_weights_of(donor, architecture.build(), keep_head=donor.card.classes == data.classes)
    else:
        small_stem = (
            model.small_stem if model.small_stem is not None else not model.pretrained and max(size) <= SMALL_STEM_UP_TO
        )
        channels = data.preprocessing.channels
        architecture = Architecture(
            model.target, len(data.classes), channels, size, small_stem, model.drop_path, model.options
        )
        network = architecture.build(model.pretrained)
        if learn_from := getattr(network, "learn_from", None):
            count = max(SAMPLE_PIXELS // (size[0] * size[1]), 1)
            order = Order(data.train_split, count, train=True, seed=settings.seed)
            learn_from(next(iter(Loader(order, data.eval_pipeline, threads=data.threads))).images)
    for own_size in {size, data.eval_pipeline.size, data.train_pipeline(0).size}:
        architecture.try_out(network, own_size)
    return data, Card(data.classes, architecture, data.preprocessing, job.config["data"]), network


def start_again(settings: Settings, card: Card, cores: int) -> tuple[ImageData, nn.Module]:
    """As the checkpoint has it, so nothing is downloaded or measured again."""
    threads = settings.data.threads or cores
    data = ImageData(settings, open_dataset(settings.data, threads), card.preprocessing, "cpu", threads)
    return data, card.architecture.build()


def _identity(architecture: Architecture) -> tuple[str, object]:
    return architecture.target, architecture.options


def _expected_by(preprocessing: Preprocessing) -> Expected:
    target = preprocessing.target
    return Expected(target.normalisation, target.interpolation, target.crop_fraction, target.size, 0)


def _with_weights_of(donor: Trained, network: nn.Module, keep_head: bool) -> nn.Module:
    head = set() if keep_head else set(head_of(network).parameters())
    fresh = {name: parameter for name, parameter in network.named_parameters() if parameter in head}
    own, theirs = network.state_dict(), donor.network.state_dict()
    network.load_state_dict(
        {key: own[key] if key in fresh or own[key].shape != value.shape else value for key, value in theirs.items()}
    )
    return network
