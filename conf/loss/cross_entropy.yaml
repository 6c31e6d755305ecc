# torch's own, for its further arguments, such as +loss.reduction=sum.
_target_: torch.nn.CrossEntropyLoss
