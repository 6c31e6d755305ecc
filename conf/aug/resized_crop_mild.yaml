# Short side 256, and then a box of at least a quarter of the image.
defaults: [resized_crop, _self_]
sizes_for: 224
short_side: 256
scale: [0.25, 1.0]
train:
  - Resize: {size: "${aug.short_side}", interpolation: "${aug.interpolation}"}
  - RandomResizedCrop: {scale: "${aug.scale}", ratio: "${aug.ratio}", interpolation: "${aug.interpolation}"}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
