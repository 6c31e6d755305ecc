"""The probe against scikit-learn, and the audit on faults that were planted."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from cropmill.training.audit import belief_in, isolation, out_of_fold
from cropmill.training.probe import PENALTIES, Examples, best_head, heads, share_unexplained


def blobs(count, seed, spread=1.5, classes=4):
    centres, rng = np.random.default_rng(0).normal(size=(classes, 20)), np.random.default_rng(seed)
    labels = rng.integers(0, classes, count)
    features = (centres[labels] + spread * rng.normal(size=(count, 20))) * np.linspace(1, 3, 20) + 5
    return Examples(torch.tensor(features).float(), torch.tensor(labels), torch.ones(count), classes=classes)


def reference(train, penalty):
    features = StandardScaler().fit(train.features)
    model = LogisticRegression(alpha=penalty, tol=1e-8, max_iter=1000)
    model = model if train.labels.ndim == 1 else MultiOutputClassifier(model)
    model.fit(features.transform(train.features), train.labels.long().numpy(), sample_weight=train.weights.numpy())
    return lambda inputs: np.array(model.predict_proba(features.transform(inputs)))


@pytest.mark.parametrize("penalty", [1, 30])
def test_the_head_is_scikit_learns(penalty):
    own, other = blobs(200, 1), blobs(50, 2).features
    train = Examples(own.features, own.labels, 0.5 + (own.labels == 0), classes=4)
    chances = next(heads(train, [penalty]))(other).softmax(1)
    np.testing.assert_allclose(chances, reference(train, penalty)(other), atol=0.01)
    several = Examples(
        own.features, torch.stack([own.labels < 2, own.labels % 2 == 0], 1).float(), own.weights, classes=2
    )
    chances = next(heads(several, [penalty]))(other).sigmoid()
    np.testing.assert_allclose(chances, reference(several, penalty)(other)[..., 1].T, atol=0.01)


@pytest.mark.parametrize("spread", [1.5, 6])
def test_the_penalty_is_the_one_with_the_lowest_validation_loss(spread):
    train, val = blobs(120, 1, spread), blobs(200, 2, spread)
    losses = {penalty: log_loss(val.labels, reference(train, penalty)(val.features)) for penalty in PENALTIES}
    assert best_head(train, val).penalty == min(losses, key=losses.get)


def test_features_that_tell_nothing_leave_all_unexplained():
    assert share_unexplained(blobs(300, 1, 100), blobs(300, 2, 100)) == pytest.approx(1, abs=0.03)
    assert share_unexplained(blobs(300, 1, 0.5)) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_flipped_labels_come_first(seed):
    own = blobs(400, seed, spread=1)
    own.labels[:20] = (own.labels[:20] + 1) % 4
    assert (belief_in(own.labels, out_of_fold(own)).argsort()[:20] < 20).sum() >= 17


def test_no_image_is_judged_by_a_head_that_has_seen_it():
    torch.manual_seed(0)
    noise = Examples(torch.randn(100, 300), torch.arange(100) % 2, torch.ones(100), classes=2)
    assert (out_of_fold(noise).argmax(1) == noise.labels).float().mean() < 0.7


def test_isolation_is_the_distance_from_the_nearest_neighbours(monkeypatch):
    features = blobs(300, 1, spread=0.3).features
    features[7] *= -1
    distances, _ = NearestNeighbors(n_neighbors=10, metric="cosine").fit(features).kneighbors()
    np.testing.assert_allclose(isolation(features), distances.mean(1), atol=1e-5)
    monkeypatch.setattr("cropmill.training.audit.MOST_COMPARED", 50)
    assert isolation(features).argmax() == 7
