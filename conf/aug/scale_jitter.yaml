# A short side from 256 to 480, a random crop and a flip (He et al., 2015).
sizes_for: 224
min_side: 256
max_side: 481             # not included, as in torchvision
train:
  - RandomResize: {min_size: "${aug.min_side}", max_size: "${aug.max_side}"}
  - RandomCrop
  - RandomHorizontalFlip: {p: "${aug.flip}"}
