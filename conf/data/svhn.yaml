# @package _global_
# Netzer et al., 2011.
defaults:
  - override /aug: pad_crop
  - override /model: resnet20

data:
  _target_: cropmill.data.sources.svhn.svhn
  extra: false              # also train on the 531,131 extra images
  flip: 0
  recipe: {standard: true, epochs: 20, mean: [0.4377, 0.4438, 0.4728], std: [0.1980, 0.2010, 0.1970]}
