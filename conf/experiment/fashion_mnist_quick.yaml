# @package _global_
# Ours: cifar10_quick's method, at a finer stride and with no mirroring, as all the shoes point one way.
# Nothing is published.
# Measured: see docs/recipes.md.
defaults:
  - cifar10_quick
  - override /data: fashion_mnist
  - _self_

data: {val_fraction: 0.1, flip: 0}
model: {codes: 64, stride: 3, width: 64, stages: [[64, 96], [128, 128]], mirror: false}
trainer: {max_epochs: 12}
