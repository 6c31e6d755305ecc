# @package _global_
# Source: Zagoruyko and Komodakis, 2016, "Wide Residual Networks", and their scripts. Published: 96.0%.
# Measured: only a few steps have been run.
defaults:
  - override /data: cifar10
  - override /aug: pad_crop_reflect
  - override /model: wrn28_10
  - override /optim: sgd

data: {batch_size: 128, val_fraction: 0}
optim: {lr: 0.1, weight_decay: 5.0e-4, decay_all: true, schedule: step, warmup: 0, milestones: [0.3, 0.6, 0.8], gamma: 0.2, label_smoothing: 0}
trainer: {max_epochs: 200}
