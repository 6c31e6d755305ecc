# Lower the rate when checkpoint.monitor stops improving. It is stepped after each validation.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
factor: 0.1
patience: 3
