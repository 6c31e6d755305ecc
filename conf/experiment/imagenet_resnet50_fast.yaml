# @package _global_
# Source: libffcv/ffcv-imagenet, rn50_32_epochs.yaml, on 8 GPUs. Published: 76.6%, with test-time flips.
# Measured: only a few steps have been run.
# Add test.tta=flip to compare with that figure.
defaults:
  - override /data: imagenet
  - override /aug: resized_crop
  - override /model: resnet50
  - override /optim: sgd

data: {batch_size: 4096, val_fraction: 0, start_size: 160, image_size: 192, grow: [0.78, 0.78], eval_size: 256}
model: {blurpool: true, zero_init_last: false}
optim: {lr: 1.7, nesterov: false, weight_decay: 1.0e-4, schedule: linear, warmup_epochs: 2, label_smoothing: 0.1}
trainer: {max_epochs: 32}
