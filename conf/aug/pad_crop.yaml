# Pad by 4, crop back, mirror: the CIFAR recipe of He et al., 2015.
padding: 4
padding_mode: constant
train:
  - RandomCrop: {padding: "${aug.padding}", padding_mode: "${aug.padding_mode}"}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
