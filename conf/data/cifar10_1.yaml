# @package _global_
# Recht et al., 2018. For testing only.
defaults:
  - override /aug: none
  - override /model: resnet20

data:
  _target_: cropmill.data.sources.cifar.cifar10_1
  version: v6               # or v4
  recipe: {standard: true, mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
