"""The criterion: cropmill's own two, or the config's `loss`."""

import inspect
from collections.abc import Callable
from functools import partial

from torch import Tensor
from torch.nn import functional

from cropmill.arguments import build, locate, parameters_of
from cropmill.config.settings import Settings

Criterion = Callable[[Tensor, Tensor], Tensor]


def cross_entropy(logits: Tensor, targets: Tensor, label_smoothing: float) -> Tensor:
    """`targets` are class numbers or probabilities."""
    return functional.cross_entropy(logits.float(), targets, label_smoothing=label_smoothing)


def binary_cross_entropy(logits: Tensor, targets: Tensor, label_smoothing: float) -> Tensor:
    """Summed over classes, so that the learning rates of cross-entropy suit it too."""
    classes = logits.shape[1]
    targets = targets if targets.ndim == 2 else functional.one_hot(targets, classes).float()
    targets = targets * (1 - label_smoothing) + label_smoothing / classes
    return functional.binary_cross_entropy_with_logits(logits.float(), targets) * classes


def criterion_for(settings: Settings, num_classes: int) -> Criterion:
    optim, part = settings.optim, settings.loss
    if not part.get("_target_"):
        return partial(
            cross_entropy if optim.loss == "cross_entropy" else binary_cross_entropy,
            label_smoothing=optim.label_smoothing,
        )
    offered = {"num_classes": num_classes, "label_smoothing": optim.label_smoothing}
    # A function that still needs two arguments is the loss itself, and not what makes it.
    target = locate(part["_target_"])
    needed = [
        name for name, own in parameters_of(target).items() if own.default is own.empty and name not in offered | part
    ]
    is_the_loss = inspect.isfunction(target) and len(needed) >= 2
    return build({"_partial_": is_the_loss} | part, offered, "loss")
