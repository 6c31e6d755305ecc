# @package _global_
# Chrabaszcz et al., 2017. Other test sets are squashed to 32×32 for it, as its own images were.
defaults:
  - override /aug: pad_crop
  - override /model: resnet18

data:
  _target_: cropmill.data.sources.imagenet_variants.imagenet32
  batch_size: 256
  val_fraction: 0.01
  recipe:
    standard: true
    epochs: 40
    weight_decay: 1.0e-4
    normalize: imagenet
    eval: [Resize: {squash: true}]
