import numpy as np
import pytest
import torch
from torch import nn
from torchmetrics.functional.classification import multiclass_calibration_error

from cropmill.models.folding import fold_batch_norms
from cropmill.models.temperature import divide_output, fold_temperature
from cropmill.training.scores import Scores


def outcomes_of(logits, labels):
    scores = Scores()
    scores.update(logits, labels, torch.arange(len(labels)))
    return scores.outcomes()


@pytest.mark.parametrize(("classes", "temperature"), [(2, 0.4), (10, 0.5), (10, 2.5), (300, 0.7)])
def test_the_temperature_that_made_the_labels_is_found(classes, temperature):
    torch.manual_seed(0)
    logits = torch.randn(5000, classes) + torch.eye(classes)[torch.randint(classes, (5000,))] * np.log(classes) * 1.5
    labels = (logits / temperature).softmax(1).multinomial(1)[:, 0]
    plain, calibrated = outcomes_of(logits, labels), outcomes_of(logits, labels).calibrated()
    assert calibrated.temperature == pytest.approx(temperature, rel=0.08)
    assert np.array_equal(calibrated.guesses, plain.guesses)
    scaled, summary = logits / calibrated.temperature, calibrated.summary()
    assert summary["loss"] == pytest.approx(nn.functional.cross_entropy(scaled, labels).item(), rel=0.01)
    theirs = multiclass_calibration_error(scaled.softmax(1), labels, classes, 15).item()
    assert summary["calibration_error"] == pytest.approx(theirs, abs=0.005)


@pytest.mark.parametrize("count", [1, 5, 50, 500])
def test_a_perfect_validation_claims_no_more_than_its_size_supports(count):
    labels = torch.arange(count) % 3
    plain = outcomes_of(3 * torch.eye(3)[labels], labels)
    before, after = plain.confidences.mean(), plain.calibrated().confidences.mean()
    assert max(before, 1 - 1.3 / (count + 2)) <= after <= max(before, 1 - 0.3 / (count + 2))


def test_a_validation_that_is_all_wrong_or_nan_gives_a_usable_temperature():
    assert 1 < outcomes_of(5 * torch.eye(2), torch.tensor([1, 0])).calibrated().temperature < 20
    assert outcomes_of(torch.full((2, 2), torch.nan), torch.tensor([1, 0])).calibrated().temperature == 1


@pytest.mark.parametrize("last", [nn.Identity(), nn.LogSoftmax(1), nn.BatchNorm1d(3)])
def test_any_network_takes_a_temperature(last):
    torch.manual_seed(0)
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(4, 3), last).eval(), torch.randn(5, 1, 2, 2)
    nn.init.ones_(getattr(last, "bias", torch.empty(1)))
    expected = network(images) / 0.5
    if not (folded := fold_temperature(network, 0.5, images[:1])):
        divide_output(network, 0.5)
    assert folded == isinstance(last, nn.Identity)
    torch.testing.assert_close(fold_batch_norms(network)(images), expected)
