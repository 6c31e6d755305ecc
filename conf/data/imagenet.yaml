# @package _global_
# ILSVRC 2012. The official validation set is the test split.
defaults:
  - /photos
  - override /aug: resized_crop
  - override /model: resnet18

data:
  _target_: cropmill.data.sources.imagenet.imagenet
  batch_size: 256
  val_fraction: 0.01
  recipe: {standard: true, epochs: 90}
