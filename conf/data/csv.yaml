# @package _global_
# train.csv, and perhaps val.csv and test.csv, each with a column of paths and a column of labels.
defaults:
  - /photos
  - override /aug: resized_crop
  - override /model: resnet18
  - override /optim: adamw

data:
  _target_: cropmill.data.sources.csv.csv
  root: null                # to be given
  path_column: null         # by default, found by its name
  label_column: null
  split_column: null        # by default, found by its values; false for none
  group_column: null        # such as a patient; images with the same value are never split up
  image_folder: null        # under root, or {train: ..., test: ...}; by default the split's folder, root or images/
  batch_size: 32
  recipe: {epochs: 10, pretrained: true}
