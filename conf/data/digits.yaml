# @package _global_
# scikit-learn's 1,797 handwritten digits. Nothing is downloaded.
defaults:
  - override /aug: none
  - override /model: small_cnn

data:
  _target_: cropmill.data.sources.digits.digits
  batch_size: 64
  flip: 0
  recipe: {standard: true, epochs: 20, crop: [{RandomCrop: {padding: 1}}]}
