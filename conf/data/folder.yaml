# @package _global_
# A folder for each class, with or without train/, val/ and test/ above them.
defaults:
  - /photos
  - override /aug: resized_crop
  - override /model: resnet18
  - override /optim: adamw

data:
  _target_: cropmill.data.sources.folder.folder
  root: null                # to be given
  split_folders: null       # {train: ..., val: ..., test: ...}, or false; by default found by their names and shape
  label_file: null          # a table beside the images, or false; by default metadata.csv or labels.csv, if it is there
  path_column: null         # in that table, as for data=csv
  label_column: null
  split_column: null
  group_column: null        # such as a patient; images with the same value are never split up
  batch_size: 32
  recipe: {epochs: 10, pretrained: true}
