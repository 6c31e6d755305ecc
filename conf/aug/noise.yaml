# resized_crop, and Gaussian noise.
defaults: [resized_crop, _self_]
sigma: 0.1
train:
  - RandomResizedCrop: {scale: "${aug.scale}", ratio: "${aug.ratio}", interpolation: "${aug.interpolation}"}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
  - GaussianNoise: {sigma: "${aug.sigma}"}
