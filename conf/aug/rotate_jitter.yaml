# A small rotation, and then jitter_strong.
defaults: [jitter_strong, _self_]
degrees: 10
train:
  - RandomRotation: {degrees: "${aug.degrees}"}
  - RandomResizedCrop: {scale: "${aug.scale}", ratio: "${aug.ratio}", interpolation: "${aug.interpolation}"}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
  - ${aug.jitter}
