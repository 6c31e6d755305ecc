# @package _global_
# A dataset on Hugging Face's hub, of Parquet files or tar shards: data=hf data.name=<repository>.
defaults:
  - /photos
  - /shards
  - override /aug: resized_crop
  - override /model: resnet18
  - override /optim: adamw

data:
  _target_: cropmill.data.sources.shards.shards
  name: ???
  revision: null            # a branch, tag or commit; by default main
  recipe: {standard: true}
