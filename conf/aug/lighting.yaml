# jitter, and AlexNet's lighting noise.
defaults: [jitter, _self_]
lighting: 0.1
train:
  - RandomResizedCrop: {scale: "${aug.scale}", ratio: "${aug.ratio}", interpolation: "${aug.interpolation}"}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
  - ${aug.jitter}
  - Lighting: {std: "${aug.lighting}"}
