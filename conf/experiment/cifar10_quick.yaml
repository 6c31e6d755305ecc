# @package _global_
# Ours: cifar10_94's method, sized for a laptop's CPU, with rates that are scaled and not tuned. Nothing is published.
# Measured: see docs/recipes.md.
defaults:
  - cifar10_94
  - _self_

data: {batch_size: 250, val_fraction: 0.2}
model: {widths: [32, 64, 128]}
optim:
  lr: 0.06
  muon: {head_lr: 80, bias_lr: 10, rest_decay: 0.0005}
trainer: {max_epochs: 2}
