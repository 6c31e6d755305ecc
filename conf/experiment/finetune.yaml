# @package _global_
# Ours, for a folder of your own photos: experiment=finetune data.root=<folder>. A probe, and then the last stages.
# Nothing is published.
# Measured: see docs/recipes.md.
defaults:
  - override /data: folder
  - override /aug: resized_crop
  - override /model: dinov2_small
  - override /optim: adamw

data: {image_size: null, crop_mode: squash, batch_size: 16}
aug: {scale: [0.5, 1.0]}
model: {pretrained: true, probe: "${model.pretrained}", freeze: "${model.pretrained}"}
optim: {warmup: 0.1, layer_decay: 0.8, default_lr: {pretrained: 1.3e-4}}
tiers:
  - accelerator: cpu
    most_images: 600
    values: {data.image_size: 168, model.tail: 4, model.cached_views: 3, model.token_drop: 0.5, trainer.max_epochs: 9}
  - accelerator: cpu
    if_familiar: true
    values: {data.image_size: 126, model.tail: 3, model.cached_views: 1, model.token_drop: 0.5, trainer.max_epochs: 2}
  - accelerator: cpu
    most_side: 160
    values: {data.image_size: 126, model.tail: 7, model.cached_views: 2, model.token_drop: 0.5, trainer.max_epochs: 5}
  - accelerator: cpu  # what tells the classes apart may be small
    values: {data.image_size: 224, model.tail: 7, model.cached_views: 2, model.token_drop: 0.3, trainer.max_epochs: 4}
  - values: {data.image_size: 224, model.tail: 7, trainer.max_epochs: 10}
