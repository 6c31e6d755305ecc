# @package _global_
# Random pixels of any size, for checking speed.
defaults:
  - override /aug: none
  - override /model: resnet20

data:
  _target_: cropmill.data.sources.fake.fake
  image_size: 32
  count: 1024
  num_classes: 10
  recipe: {standard: true, epochs: 1, normalize: half}
