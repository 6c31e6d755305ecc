# @package _global_
# Hendrycks et al., 2021: 200 of ImageNet's classes. For testing only.
defaults:
  - /photos
  - override /aug: none
  - override /model: resnet18

data:
  _target_: cropmill.data.sources.imagenet_variants.imagenet_r
  recipe: {standard: true, only_own_classes: true}
