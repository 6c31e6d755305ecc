# @package _global_
# Parquet files with a column of images, as Hugging Face lays them out: data/train-00000-of-00002.parquet.
defaults:
  - /photos
  - /shards
  - override /aug: resized_crop
  - override /model: resnet18
  - override /optim: adamw

data:
  _target_: cropmill.data.sources.shards.shards
  root: null                # to be given: a folder, a file or a URL
  format: parquet
