"""A linear probe: logistic regression on the features that a network's head is given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# On half the squared weights, against the sum of the losses: scikit-learn's 1 / C, for standardised features.
PENALTIES = tuple(10 ** (power / 2) for power in range(8, -5, -1))
FOLDS = 5
MOST_ITERATIONS = 100


class Examples(NamedTuple):
    features: Tensor
    labels: Tensor  # class numbers or, with several labels an image, a row of 0 and 1
    weights: Tensor  # 1 on average

    def only(self, chosen: Tensor) -> "Examples":
        return Examples(*(own[chosen] for own in self))

    def loss(self, logits: Tensor) -> Tensor:
        if self.labels.ndim == 1:
            return functional.cross_entropy(logits, self.labels, reduction="none") @ self.weights
        return functional.binary_cross_entropy_with_logits(logits, self.labels, reduction="none").sum(1) @ self.weights


@dataclass(frozen=True)
class Head:
    weight: Tensor
    bias: Tensor
    penalty: float

    def __call__(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight, self.bias)


def heads(train: Examples, classes: int, penalties: Sequence[float], has_bias: bool = True) -> Iterator[Head]:
    """One for each penalty, by L-BFGS from the one before."""
    centre = train.features.mean(0) * has_bias
    features = train.features - centre
    scale = features.square().mean(0).sqrt()
    scale = scale.clamp(min=0.1 * float(scale.mean()) or 1.0)  # or a feature that is almost always 0 would count most
    features /= scale
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=has_bias)
    for penalty in penalties:
        solver = torch.optim.LBFGS(
            [weight, bias][: 1 + has_bias],
            max_iter=MOST_ITERATIONS,
            tolerance_grad=1e-4,
            tolerance_change=1e-6,
            history_size=10,
            line_search_fn="strong_wolfe",
        )

        def objective(solver: torch.optim.LBFGS = solver, penalty: float = penalty) -> Tensor:
            solver.zero_grad()
            loss = train.loss(functional.linear(features, weight, bias)) + penalty / 2 * weight.square().sum()
            (mean := loss / len(features)).backward()
            return mean.detach()

        solver.step(objective)
        plain = weight.detach() / scale
        yield Head(plain, bias.detach() - plain @ centre, penalty)


def folds_of(labels: Tensor) -> Tensor:
    """Each class is dealt out in turn."""
    classes = labels if labels.ndim == 1 else labels.argmax(1)
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)).to(labels.device)
    return shuffled[classes[shuffled].argsort(stable=True)].argsort() % FOLDS


def best_head(train: Examples, val: Examples | None, classes: int, has_bias: bool = True) -> Head:
    """That with the lowest loss on `val`. With none, a fold of the training images chooses the penalty."""
    if val is None:
        held = folds_of(train.labels) == 0
        penalty = best_head(train.only(~held), train.only(held), classes, has_bias).penalty
        return next(heads(train, classes, [penalty], has_bias))
    tried: list[tuple[float, Head]] = []
    for head in heads(train, classes, PENALTIES, has_bias):
        tried.append((float(val.loss(head(val.features))), head))
        if len(tried) > 2 and tried[-3][0] < min(tried[-2][0], tried[-1][0]):
            break
    return min(tried, key=lambda own: own[0])[1]
