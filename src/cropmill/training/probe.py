"""A linear probe: logistic regression on the features that a network's head is given."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from cropmill.errors import UserError
from cropmill.models.build import logits_in
from cropmill.models.cut import entry_of, inputs_of, is_close
from cropmill.models.parts import head_of

# On half the squared weights, against the sum of the losses: scikit-learn's alpha, for standardised features.
PENALTIES = tuple(10 ** (power / 2) for power in range(8, -5, -1))
FOLDS = 5
MOST_ITERATIONS = 100


@dataclass(frozen=True)
class Examples:
    features: Tensor
    labels: Tensor  # class numbers or, with several labels an image, a row of 0 and 1
    weights: Tensor  # 1 on average
    _: KW_ONLY
    classes: int

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        columns = zip(*((own.features, own.labels, own.weights) for own in parts), strict=True)
        return cls(*map(torch.cat, columns), classes=parts[0].classes)

    def only(self, chosen: Tensor) -> "Examples":
        return Examples(self.features[chosen], self.labels[chosen], self.weights[chosen], classes=self.classes)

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


def heads(train: Examples, penalties: Sequence[float], has_bias: bool = True) -> Iterator[Head]:
    """One for each penalty, by L-BFGS from the one before."""
    centre = train.features.mean(0) * has_bias
    features = train.features - centre
    scale = features.square().mean(0).sqrt()
    scale = scale.clamp(min=0.1 * float(scale.mean()) or 1.0)  # or a feature that is almost always 0 would count most
    features /= scale
    weight = features.new_zeros(train.classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(train.classes, requires_grad=has_bias)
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


def _fold_held_out(train: Examples) -> tuple[Examples, Examples]:
    held = folds_of(train.labels) == 0
    return train.only(~held), train.only(held)


def best_head(train: Examples, val: Examples | None, has_bias: bool = True) -> Head:
    """That with the lowest loss on `val`. With none, a fold of the training images chooses the penalty."""
    if val is None:
        return next(heads(train, [best_head(*_fold_held_out(train), has_bias).penalty], has_bias))
    tried: list[tuple[float, Head]] = []
    for head in heads(train, PENALTIES, has_bias):
        tried.append((float(val.loss(head(val.features))), head))
        if len(tried) > 2 and tried[-3][0] < min(tried[-2][0], tried[-1][0]):
            break
    return min(tried, key=lambda own: own[0])[1]


def share_unexplained(train: Examples, val: Examples | None = None) -> float:
    """The best head's validation loss, over that of going by the classes' frequencies."""
    train, val = (train, val) if val else _fold_held_out(train)
    flags = train.labels if train.labels.ndim == 2 else functional.one_hot(train.labels, train.classes).float()
    shares = (train.weights @ flags + 1) / (len(flags) + 2)
    guess = (shares.logit() if train.labels.ndim == 2 else shares.log()).expand(len(val.labels), -1)
    return float(val.loss(best_head(train, val)(val.features)) / val.loss(guess))


def fit_head(layer: nn.Module, train: Examples, val: Examples | None) -> float:
    """Gives the penalty."""
    assert isinstance(layer, nn.Linear | nn.Conv2d)
    head = best_head(train, val, layer.bias is not None)
    layer.weight.data.copy_(head.weight.view_as(layer.weight))
    if layer.bias is not None:
        layer.bias.data.copy_(head.bias)
    return head.penalty


def pooled(features: Tensor) -> Tensor:
    """The mean of the tokens, or of the pixels."""
    return features.mean(1) if features.ndim == 3 else features.flatten(2).mean(2) if features.ndim > 3 else features


@torch.no_grad()
def refuse_unless_linear(network: nn.Module, images: Tensor, name: str) -> None:
    if isinstance(head := head_of(network), nn.Linear | nn.Conv2d):
        features = pooled(*inputs_of(network, [entry_of(network, 0)], images))
        kept = head.weight.clone()
        weight = head.weight.normal_().flatten(1).clone()  # a new head may be all 0
        logits = logits_in(network(images))
        head.weight.copy_(kept)
        if features.shape[1] == weight.shape[1] and is_close(logits, functional.linear(features, weight, head.bias)):
            return
    raise UserError(
        f"model.probe needs a network whose logits come from one linear layer, and {name}'s don't. "
        "Set model.probe=false, and trainer.max_epochs to 1 or more."
    )
