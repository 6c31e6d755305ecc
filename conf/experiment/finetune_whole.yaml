# @package _global_
# Ours, for a folder of your own photos: all of a small ViT learns, on fresh crops at 224 px. Nothing is published.
# Measured: see docs/recipes.md.
defaults:
  - override /data: folder
  - override /aug: resized_crop
  - override /model: vit_tiny
  - override /optim: adamw

data: {batch_size: 16}
aug: {scale: [0.35, 1.0]}
model: {pretrained: true}
optim: {layer_decay: 0.7, warmup: 0.1}
trainer: {max_epochs: 6}
