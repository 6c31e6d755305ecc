# jitter_strong, and then AutoAugment: Megatron's ViT pipeline. aug.dtype=float16 gives its half-precision output.
defaults: [jitter_strong, _self_]
policy: imagenet          # or cifar10, or svhn
normalize: half
crop_fraction: 1.0
train:
  - RandomResizedCrop: {scale: "${aug.scale}", ratio: "${aug.ratio}", interpolation: "${aug.interpolation}"}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
  - ${aug.jitter}
  - AutoAugment: {policy: "${aug.policy}"}
