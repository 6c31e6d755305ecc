# @package _global_
# A table with a row for each image, or one for each split, such as train.csv and test.csv.
defaults:
  - /photos
  - override /aug: resized_crop
  - override /model: resnet18
  - override /optim: adamw

data:
  _target_: cropmill.data.sources.csv.csv
  root: null                # to be given: the table, or its folder
  label_file: null          # the training table's name, where the folder has several
  path_column: null         # a name, or a number from 0; by default found by its name or its values
  label_column: null        # likewise; or a list of columns that hold 0 and 1
  split_column: null        # by default, found by its values; false for none
  group_column: null        # such as a patient; images with the same value are never split up
  image_folder: null        # under root, or {train: ..., test: ...}; by default the split's folder, root or images/
  batch_size: 32
  recipe: {epochs: 10, pretrained: true}
