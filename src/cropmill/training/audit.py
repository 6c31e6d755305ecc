"""Which labels are likely wrong, and which images are unlike all others, as told by a network's features."""

import torch
from torch import Tensor
from torch.nn import functional

from cropmill.training.probe import FOLDS, Examples, best_head, folds_of, heads

NEIGHBOURS = 10
MOST_COMPARED = 4096  # images that each is compared with, so that the time grows only as their number does


def out_of_fold(examples: Examples) -> Tensor:
    """Each image's probabilities, from heads that haven't seen it.

    Wrong labels blur those heads. So they are fitted twice, the second time without the labels that look wrong.
    """
    folds, logits = folds_of(examples.labels), examples.features.new_zeros(len(examples.labels), examples.classes)
    trusted = torch.ones_like(folds, dtype=torch.bool)
    for _ in range(2):
        penalty = best_head(examples.only(trusted & (folds > 0)), examples.only(trusted & (folds == 0))).penalty
        for fold in range(FOLDS):
            head = next(heads(examples.only(trusted & (folds != fold)), [penalty]))
            logits[folds == fold] = head(examples.features[folds == fold])
        chances = logits.softmax(1) if examples.labels.ndim == 1 else logits.sigmoid()
        trusted = belief_in(examples.labels, chances) >= 0.1 * chances.amax(1).clamp(min=0.5)
        if len(folds[trusted].unique()) < FOLDS:
            break
    return chances


def belief_in(labels: Tensor, chances: Tensor) -> Tensor:
    """The probability of each image's label. With several, that of the least likely yes or no."""
    if labels.ndim == 1:
        return chances.gather(1, labels[:, None])[:, 0]
    return torch.where(labels > 0, chances, 1 - chances).amin(1)


def isolation(features: Tensor) -> Tensor:
    """Each image's mean cosine distance from its nearest neighbours (Sun et al., 2022)."""
    units = functional.normalize(features)
    compared = torch.randperm(len(units), generator=torch.Generator().manual_seed(0))[:MOST_COMPARED].to(units.device)
    others, count, found = units[compared].T, min(NEIGHBOURS, len(compared) - 1), []
    for numbers in torch.arange(len(units), device=units.device).split(1024):
        likeness = (units[numbers] @ others).masked_fill_(numbers[:, None] == compared, -1)
        found.append(1 - likeness.topk(count).values.mean(1))
    return torch.cat(found)
