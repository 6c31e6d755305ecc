# @package _global_
# Source: torchvision's references/classification, IMAGENET1K_V2, on 8 GPUs. Published: 80.86%.
# Measured: only a few steps have been run.
# Its 600 epochs each show a quarter of the images four times, which is 150 of ours. Its script rescales the
# EMA decay of 0.99998 by batch size, interval and epochs, to the value here. It mixes whole batches, and we samples.
defaults:
  - override /data: imagenet
  - override /aug: trivialaugment
  - override /model: resnet50
  - override /optim: sgd

data: {batch_size: 1024, val_fraction: 0, image_size: 176, eval_size: 224, crop_fraction: 0.9655}  # 224 of 232
aug: {sampling: bilinear, erase: 0.1, mixup: 0.2, cutmix: 1.0, views: 4}
model: {zero_init_last: false}
optim: {lr: 0.5, nesterov: false, weight_decay: 2.0e-5, warmup_epochs: 1.25, label_smoothing: 0.1, ema: 0.99891, ema_every: 32}
trainer: {max_epochs: 150}
