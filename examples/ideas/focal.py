"""The focal loss (Lin et al., 2017). From this folder: cropmill train loss._target_=focal.FocalLoss +loss.gamma=2"""

from torch import Tensor, nn
from torch.nn import functional


class FocalLoss(nn.Module):
    def __init__(self, gamma: float = 2.0) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        """`targets` are class numbers or, under mixup, probabilities."""
        if targets.ndim == 1:
            targets = functional.one_hot(targets, logits.shape[1])
        log_chances = logits.log_softmax(1)
        weights = (1 - log_chances.exp()).clamp(min=1e-6) ** self.gamma
        return -(targets * weights * log_chances).sum(1).mean()
