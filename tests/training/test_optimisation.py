"""Schedules, losses, optimisers and the moving average, against torch's and timm's own."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import load, weights_of
from sklearn import metrics
from torch import nn
from torch.optim import lr_scheduler, swa_utils

import cropmill
from cropmill.config.compose import compose
from cropmill.config.settings import Settings
from cropmill.models.small import SmallCNN
from cropmill.training.losses import criterion_for
from cropmill.training.optim import build_optimiser, parameter_groups
from cropmill.training.schedule import Schedule
from cropmill.training.scores import Scores
from cropmill.training.views import logits_of


def optim_of(*overrides):
    return Settings.of(compose("train", overrides)).optim


def warmed_up(optimiser, then):
    return lr_scheduler.SequentialLR(optimiser, [lr_scheduler.LinearLR(optimiser, 1 / 11, total_iters=10), then], [10])


@pytest.mark.parametrize(
    ("overrides", "reference"),
    [
        ("optim.warmup=0.1", lambda o: warmed_up(o, lr_scheduler.CosineAnnealingLR(o, 90))),
        ("optim.schedule=linear optim.warmup_epochs=2", lambda o: warmed_up(o, lr_scheduler.LinearLR(o, 1, 0, 90))),
        (
            "optim.schedule=linear optim.warmup=0 optim.hold=0.1",
            lambda o: lr_scheduler.SequentialLR(
                o, [lr_scheduler.ConstantLR(o, 1), lr_scheduler.LinearLR(o, 1, 0, 90)], [10]
            ),
        ),
        ("optim.schedule=step optim.warmup=0", lambda o: lr_scheduler.MultiStepLR(o, [50, 75])),
        ("optim.schedule=one_cycle", lambda o: lr_scheduler.OneCycleLR(o, 1, 100)),
    ],
)
def test_schedules(overrides, reference):
    optimiser = torch.optim.SGD([nn.Parameter(torch.zeros(1))], lr=1)
    theirs, ours = reference(optimiser), Schedule(optim_of(*overrides.split()), 100, 5)
    for step in range(100):
        assert ours.factor(step) == pytest.approx(optimiser.param_groups[0]["lr"], abs=1e-9)
        optimiser.step()
        theirs.step()
    assert all(0 < replace(ours, steps=steps).factor(step) <= 1 for steps in range(1, 8) for step in range(steps))


def test_losses_are_timms():
    from timm import loss

    logits, labels, mixed = torch.randn(6, 4), torch.randint(4, (6,)), torch.rand(6, 4).softmax(1)
    smoothed, bce = (criterion_for(Settings.of(compose("train", words)), 4) for words in ([], ["optim.loss=bce"]))
    torch.testing.assert_close(smoothed(logits, labels), loss.LabelSmoothingCrossEntropy(0.1)(logits, labels))
    torch.testing.assert_close(smoothed(logits, mixed), loss.SoftTargetCrossEntropy()(logits, 0.9 * mixed + 0.025))
    torch.testing.assert_close(bce(logits, labels), loss.BinaryCrossEntropy(0.1, sum_classes=True)(logits, labels))


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("shape", [(8, 3, 3, 3), (40, 5)])
def test_muon_is_torchs_on_the_flattened_weight(shape, precision):
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 8, 3, bias=False) if len(shape) == 4 else nn.Linear(5, 40, bias=False)
    network = nn.Sequential(layer, nn.Linear(2, 2)).to(memory_format=torch.channels_last)
    matrix, start = nn.Parameter(layer.weight.detach().flatten(1).clone()), layer.weight.detach().flatten(1).clone()
    optim = optim_of("optim=muon", "optim.weight_decay=0.1")
    ours, theirs = (
        build_optimiser(parameter_groups(network, optim, 0.02, False), optim, precision),
        torch.optim.Muon([matrix], 0.02, 0.1),
    )
    for _ in range(5):
        matrix.grad = torch.randn_like(matrix)
        layer.weight.grad = torch.empty_like(layer.weight).copy_(matrix.grad.view(shape))
        ours.step()
        theirs.step()
    assert (layer.weight.flatten(1) - matrix).norm() < 0.03 * (matrix - start).norm()  # torch's works in bfloat16


def plain_network(**_):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(144, 10))


def staged_network(pretrained=True, **_):
    torch.manual_seed(0)
    return SmallCNN(10, 1, (8, 8), width=4)


def fit(network, folder, *words):
    """The module's last weights."""
    cropmill.train(f"model._target_={__name__}.{network.__name__}", "logger=csv", f"hydra.run.dir={folder}", *words)
    return weights_of(folder)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_training_equals_a_plain_loop_with_accumulation_clipping_mixup_and_ema(name, precision, tmp_path):
    words = (
        f"optim={name} optim.lr=0.003 optim.weight_decay=0.2 optim.warmup=0 optim.ema=0.3 aug.mixup=1 data.stride=4 "
    )
    words += "trainer.max_epochs=2 trainer.accumulate_grad_batches=2 trainer.gradient_clip_val=1"
    network = plain_network()
    ours = fit(plain_network, tmp_path, *words.split(), "trainer.accelerator=cpu", f"trainer.precision={precision}")

    weights, rest = ([p for p in network.parameters() if (p.ndim > 1) == kind] for kind in (True, False))
    groups = [{"params": weights, "weight_decay": 0.2}, {"params": rest, "weight_decay": 0}]
    optimiser = (
        torch.optim.AdamW(groups, 0.003) if name == "adamw" else torch.optim.SGD(groups, 0.003, 0.9, nesterov=True)
    )
    schedule, loader, steps = lr_scheduler.CosineAnnealingLR(optimiser, 6), load(*words.split()).train_dataloader(), 0
    average = swa_utils.AveragedModel(
        network, avg_fn=lambda old, new, n: old + (new - old) * (1 - min(0.3, (1 + n) / (10 + n))), use_buffers=True
    )
    average.update_parameters(network)
    for _ in range(2):
        for number, batch in enumerate(loader, 1):  # five batches, so that the last step has only one
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16-mixed"):
                logits = network(batch.images).float()
            (nn.functional.cross_entropy(logits, batch.labels, label_smoothing=0.1) / 2).backward()
            if number % 2 == 0 or number == 5:
                nn.utils.clip_grad_norm_(network.parameters(), 1)
                optimiser.step()
                optimiser.zero_grad()
                schedule.step()
                average.update_parameters(network)
                steps += 1
    assert steps == 6
    tolerance = 1e-5 if precision == "32-true" else 2e-4
    for name, theirs in ("network", network), ("ema.network", average.module):
        for key, value in theirs.state_dict().items():
            if value.is_floating_point():
                torch.testing.assert_close(ours[f"{name}.{key}"], value, atol=tolerance, rtol=1e-4)


@pytest.mark.parametrize(
    ("overrides", "first_moved"), [("model.freeze=true", None), ("model.unfreeze=1", 2), ("model.unfreeze=0.1", 0)]
)
def test_frozen_stages_keep_their_weights_and_statistics(overrides, first_moved, device, tmp_path):
    before = staged_network().state_dict()
    after = fit(
        staged_network,
        tmp_path,
        overrides,
        "model.pretrained=true",
        "optim=adamw",
        "trainer.max_steps=3",
        f"trainer.accelerator={device}",
    )
    moved = {key.rsplit(".", 2)[0] for key in before if not torch.equal(before[key], after[f"network.{key}"].cpu())}
    assert moved == {"head", *(f"features.{n}" for n in range(5) if first_moved is not None and n >= first_moved)}


def test_layer_decay_lowers_earlier_rates():
    groups = parameter_groups(SmallCNN(10, 1, (8, 8)), optim_of("optim.layer_decay=0.5"), 1, by_stage=True)
    assert [group["lr"] for group in groups if group["weight_decay"]] == [1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1]


@pytest.mark.parametrize("seed", range(5))
def test_scores_are_scikit_learns(seed, device):
    from scipy.stats import binomtest
    from torchmetrics.functional.classification import multiclass_calibration_error

    torch.manual_seed(seed)
    labels = torch.randint(7, (101,))
    logits, scores = torch.randn(101, 8) + 2 * torch.eye(8)[labels], Scores()
    for part in torch.randperm(101).split([40, 0, 60, 1]):
        scores.update(logits[part].to(device), labels[part].to(device), part.to(device))
    outcomes, guesses, chances = scores.outcomes(), logits.argmax(1), logits.double().softmax(1)
    summary, interval = (
        outcomes.summary(),
        binomtest(int((guesses == labels).sum()), 101).proportion_ci(method="wilson"),
    )
    assert summary.pop("top1_interval") == pytest.approx(list(interval))
    assert summary == pytest.approx(
        {
            "top1": metrics.accuracy_score(labels, guesses),
            "top5": metrics.top_k_accuracy_score(labels, logits, k=5, labels=range(8)),
            "loss": metrics.log_loss(labels, chances, labels=range(8)),
            "count": 101,
            "mean_per_class": metrics.recall_score(labels, guesses, average="macro", labels=range(7)),
            "calibration_error": float(multiclass_calibration_error(chances, labels, 8)),
        },
        rel=1e-5,
    )
    assert np.array_equal(outcomes.confusion(8), metrics.confusion_matrix(labels, guesses, labels=range(8)))


def test_nan_and_tied_logits_are_not_counted_as_right():
    scores = Scores()
    scores.update(torch.tensor([[np.nan, np.nan], [0, 0], [0, 0]]), torch.tensor([0, 0, 1]), torch.arange(3))
    assert scores.outcomes().right.tolist() == [False, True, False]


def test_test_time_augmentation_weighs_its_views():
    image = torch.arange(25.0).view(1, 1, 5, 5) ** 2
    pixel = lambda images: images[:, 0, 2, 1:2]  # noqa: E731
    assert logits_of(pixel, image, "32-true", "flip") == (11**2 + 13**2) / 2
    assert logits_of(pixel, image, "32-true", "translate") == (11**2 + 13**2) / 4 + (5**2 + 7**2 + 17**2 + 19**2) / 8
