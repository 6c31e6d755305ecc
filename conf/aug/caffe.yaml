# @package _global_
# Caffe's input: 227 px, BGR, and levels from 0 to 255 less a mean.
data:
  normalize: caffe
aug:
  sizes_for: 224
  train:
    - RandomResizedCrop: {size: 227}
    - RandomHorizontalFlip: {p: "${aug.flip}"}
  eval:
    - Resize: {size: 256}
    - CenterCrop: {size: 227}
