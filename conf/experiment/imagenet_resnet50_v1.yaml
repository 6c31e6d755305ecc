# @package _global_
# Source: torchvision's references/classification, IMAGENET1K_V1. Published: 76.13%.
# Measured: only a few steps have been run.
defaults:
  - override /data: imagenet
  - override /aug: resized_crop
  - override /model: resnet50
  - override /optim: sgd

data: {batch_size: 256, val_fraction: 0}
model: {zero_init_last: false}
optim: {lr: 0.1, nesterov: false, weight_decay: 1.0e-4, decay_all: true, schedule: step, warmup: 0, milestones: [0.333333, 0.666667], label_smoothing: 0}
trainer: {max_epochs: 90}
