# @package _global_
# Recht et al., 2019. For testing only.
defaults:
  - /photos
  - override /aug: none
  - override /model: resnet18

data:
  _target_: cropmill.data.sources.imagenet_variants.imagenet_v2
  variant: matched-frequency  # or threshold0.7, or topimages
  recipe: {standard: true}
