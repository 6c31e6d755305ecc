# A box of random area and shape, and a flip: the ImageNet recipe of Szegedy et al., 2015.
scale: [0.08, 1.0]
ratio: [0.75, 1.3333333333333333]
interpolation: null       # follows data.interpolation
train:
  - RandomResizedCrop: {scale: "${aug.scale}", ratio: "${aug.ratio}", interpolation: "${aug.interpolation}"}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
