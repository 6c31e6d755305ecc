# @package _global_
# Hull, 1994.
defaults:
  - override /aug: none
  - override /model: small_cnn

data:
  _target_: cropmill.data.sources.usps.usps
  batch_size: 64
  flip: 0
  recipe: {standard: true, epochs: 20, crop: [{RandomCrop: {padding: 2}}]}
