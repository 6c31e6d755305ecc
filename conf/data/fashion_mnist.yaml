# @package _global_
# Xiao et al., 2017.
defaults:
  - override /aug: pad_crop
  - override /model: small_cnn

data:
  _target_: cropmill.data.sources.idx.fashion_mnist
  recipe: {standard: true, epochs: 10, mean: [0.2860], std: [0.3530]}
