# @package _global_
defaults:
  - override /data: bars
  - override /aug: turn_gamma
  - override /model: one_layer

trainer:
  max_epochs: 5
