# @package _global_
# Source: He et al., 2015, "Deep Residual Learning for Image Recognition", section 4.2. Published: 91.25%.
# Measured: only a few steps have been run.
# The paper subtracts a mean for each pixel, and this one for each channel.
defaults:
  - override /data: cifar10
  - override /aug: pad_crop
  - override /model: resnet20
  - override /optim: sgd

data: {batch_size: 128, val_fraction: 0}
optim: {lr: 0.1, nesterov: false, weight_decay: 1.0e-4, decay_all: true, schedule: step, warmup: 0, milestones: [0.5, 0.75], label_smoothing: 0}
trainer: {max_steps: 64000}
