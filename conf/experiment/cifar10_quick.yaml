# @package _global_
# Ours, sized for a laptop's CPU and tuned on the validation split. Nothing is published.
# Measured: see docs/recipes.md.
defaults:
  - override /data: cifar10
  - override /aug: pad_crop_reflect
  - override /model: codebook
  - override /optim: muon

data: {batch_size: 320, val_fraction: 0.04}
aug: {padding: 1}
model: {mirror: true}
optim:
  lr: 0.085
  momentum: 0.85
  warmup: 0
  hold: 0.45
  label_smoothing: 0.2
  muon: {momentum: 0.7, steps: 3, renormalize: true, head_lr: 0.6, bias_lr: 3, rest_decay: 0.0005}
trainer: {max_epochs: 3}
