# @package _global_
# What the datasets of photos share.
data:
  image_size: 224
  recipe: {normalize: imagenet, crop_fraction: 0.875, crop: [{RandomResizedCrop: {}}], weight_decay: 1.0e-4}
