# Short side 256, a random crop and a flip (Krizhevsky et al., 2012).
sizes_for: 224
short_side: 256
train:
  - Resize: {size: "${aug.short_side}"}
  - RandomCrop
  - RandomHorizontalFlip: {p: "${aug.flip}"}
