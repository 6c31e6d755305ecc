# @package _global_
# Ours, for a folder of your own photos: experiment=finetune data.root=<folder>. A probe, and then the last stages.
# Nothing is published. Measured: see docs/recipes.md.
defaults:
  - override /data: folder
  - override /aug: resized_crop
  - override /model: dinov2_small
  - override /optim: adamw

data: {image_size: null, crop_mode: squash, batch_size: 16}
aug: {scale: [0.5, 1.0]}
model: {pretrained: true, probe: true, freeze: true}
optim: {warmup: 0.1, default_lr: {pretrained: 2.0e-4}}
tiers:
  - if_familiar: true
    values: {data.image_size: 112, model.tail: 3, model.cached_views: 1, model.token_drop: 0.5, trainer.max_epochs: 3}
  - values: {data.image_size: 112, model.tail: 6, model.cached_views: 1, model.token_drop: 0.5, trainer.max_epochs: 3}
