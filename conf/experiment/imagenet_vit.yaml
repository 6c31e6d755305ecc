# @package _global_
# Source: Megatron-LM's pretrain_vision_classify. No accuracy is published.
# Measured: only a few steps have been run.
# Its script has ViT-B with patches of 4 px; this has the usual 16. Its rate ends at 1e-5, and this at 0.
defaults:
  - override /data: imagenet
  - override /aug: autoaugment
  - override /model: timm
  - override /optim: adamw

data: {batch_size: 1024}
model: {name: vit_base_patch16_224, proj_drop_rate: 0.1}
optim: {lr: 5.0e-4, weight_decay: 0.05, warmup: 0.016667, label_smoothing: 0}
trainer: {max_steps: 750000, gradient_clip_val: 1.0}
