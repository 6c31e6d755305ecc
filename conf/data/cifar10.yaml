# @package _global_
# Krizhevsky, 2009.
defaults:
  - override /aug: pad_crop
  - override /model: resnet20

data:
  _target_: cropmill.data.sources.cifar.cifar10
  val_fraction: 0.2
  recipe: {standard: true, epochs: 50, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
