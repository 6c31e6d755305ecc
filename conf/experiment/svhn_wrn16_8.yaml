# @package _global_
# Source: Zagoruyko and Komodakis, 2016, "Wide Residual Networks". Published: 98.46%, with the extra split.
# Measured: only a few steps have been run.
defaults:
  - override /data: svhn
  - override /aug: none
  - override /model: wrn16_8
  - override /optim: sgd

data: {extra: true, batch_size: 128, val_fraction: 0, normalize: none}
model: {dropout: 0.4}
optim: {lr: 0.01, weight_decay: 5.0e-4, decay_all: true, schedule: step, warmup: 0, milestones: [0.5, 0.75], label_smoothing: 0}
trainer: {max_epochs: 160}
