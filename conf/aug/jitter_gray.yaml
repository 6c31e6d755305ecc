# Larger crops, jitter for most images, and some in gray.
defaults: [jitter_strong, _self_]
scale: [0.3, 1.0]
ratio: [0.7, 1.4]
jitter_p: 0.8
gray_p: 0.25
train:
  - RandomResizedCrop: {scale: "${aug.scale}", ratio: "${aug.ratio}", interpolation: "${aug.interpolation}"}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
  - RandomApply: {p: "${aug.jitter_p}", transforms: ["${aug.jitter}"]}
  - RandomGrayscale: {p: "${aug.gray_p}"}
