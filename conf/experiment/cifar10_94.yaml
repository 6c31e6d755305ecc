# @package _global_
# Source: KellerJordan/cifar10-airbench, airbench94_muon.py. Published: 94.01% in 2.59 s on an A100, with test-time
# augmentation and without compile time. Add test.tta=translate to compare with that figure.
# Measured: only a few steps have been run.
# Its loss is summed over the batch, so SGD's rates here are its own times 2,000. It trains the first layer's bias
# for 3 epochs, and we throughout.
defaults:
  - override /data: cifar10
  - override /aug: pad_crop_reflect
  - override /model: whitening
  - override /optim: muon

data: {batch_size: 2000, val_fraction: 0}
aug: {padding: 2, alternate_flip: true}
optim:
  lr: 0.24
  momentum: 0.85
  warmup: 0
  label_smoothing: 0.2
  muon: {momentum: 0.6, steps: 3, renormalize: true, head_lr: 1340, bias_lr: 106, rest_decay: 0.004}
trainer: {max_epochs: 8}
