# @package _global_
# Krizhevsky, 2009.
defaults:
  - override /aug: pad_crop
  - override /model: resnet18

data:
  _target_: cropmill.data.sources.cifar.cifar100
  recipe: {standard: true, epochs: 50, mean: [0.50706, 0.48667, 0.44078], std: [0.26745, 0.25647, 0.27608]}
