# @package _global_
# WebDataset's tar shards: train-000.tar, with 0001.jpg and 0001.cls in it.
defaults:
  - /photos
  - /shards
  - override /aug: resized_crop
  - override /model: resnet18
  - override /optim: adamw

data:
  _target_: cropmill.data.sources.shards.shards
  root: null                # to be given: a folder, a file, a pattern such as train-{000..127}.tar, or a URL
  format: tar
