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
  exif: true                # turn photos upright
  batch_size: 32
  recipe: {epochs: 10, pretrained: true}
