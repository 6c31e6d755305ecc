# resized_crop, and colour jitter.
defaults: [resized_crop, _self_]
brightness: 0.4
contrast: 0.4
saturation: 0.4
hue: 0.0
jitter:
  ColorJitter: {brightness: "${aug.brightness}", contrast: "${aug.contrast}", saturation: "${aug.saturation}", hue: "${aug.hue}"}
train:
  - RandomResizedCrop: {scale: "${aug.scale}", ratio: "${aug.ratio}", interpolation: "${aug.interpolation}"}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
  - ${aug.jitter}
