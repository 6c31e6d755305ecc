# @package _global_
# Ours, for a folder of your own photos: experiment=probe data.root=<folder>. A logistic head on frozen features.
# Nothing is published.
# Measured: see docs/recipes.md.
defaults:
  - override /data: folder
  - override /aug: resized_crop
  - override /model: dinov2_small

data: {image_size: null, crop_mode: squash}
model: {pretrained: true, probe: true, freeze: true}
trainer: {max_epochs: 0}
tiers:
  - {accelerator: cpu, values: {data.image_size: 126, model.cached_views: 1}}
  - {values: {data.image_size: 224, model.cached_views: 1}}
