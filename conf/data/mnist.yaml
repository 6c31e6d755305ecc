# @package _global_
# LeCun, Cortes and Burges.
defaults:
  - override /aug: none
  - override /model: small_cnn

data:
  _target_: cropmill.data.sources.idx.mnist
  flip: 0
  recipe: {standard: true, epochs: 6, mean: [0.1307], std: [0.3081], crop: [{RandomCrop: {padding: 2}}]}
