# @package _global_
# Fit one batch, with no augmentation or regularisation, until its loss is near 0. If it isn't, something is broken.
data: {one_batch: true, compile: false, start_size: null}
aug: {train: [], mixup: 0, cutmix: 0, erase: 0, views: 1}
model: {drop_path: 0, compile: false}
optim: {label_smoothing: 0, weight_decay: 0, ema: 0, schedule: constant, warmup: 0.01, warmup_epochs: null}
trainer: {max_epochs: null, max_steps: 1000, check_val_every_n_epoch: 1000, accumulate_grad_batches: 1}
logger: {name: csv}
callbacks:
  checkpointing: {each_epoch: false}
  stop: {_target_: cropmill.training.callbacks.StopAtLoss, loss: 0.01}
