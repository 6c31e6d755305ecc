# @package _global_
# Bossard et al., 2014.
defaults:
  - /photos
  - override /aug: jitter_light
  - override /model: resnet18
  - override /optim: adamw

data:
  _target_: cropmill.data.sources.food101.food101
  batch_size: 32
  recipe: {standard: true, epochs: 10, pretrained: true}
