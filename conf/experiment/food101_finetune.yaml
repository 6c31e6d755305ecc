# @package _global_
# Source: Chen et al., 2020, "A Simple Framework for Contrastive Learning", appendix B.8. Published: 88.3%, from their
# own supervised ResNet-50. They searched for the rate and decay, and don't give the winners; these two are ours.
# Measured: only a few steps have been run.
defaults:
  - override /data: food101
  - override /aug: resized_crop
  - override /model: resnet50
  - override /optim: sgd

data: {batch_size: 256, val_fraction: 0.02}
optim: {lr: 0.05, weight_decay: 1.0e-4, warmup: 0, label_smoothing: 0}
trainer: {max_steps: 20000}
