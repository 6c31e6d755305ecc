# A bicubic squash to 256, a random crop and a flip.
sizes_for: 224
side: 256
squash:
  Resize: {size: ["${aug.side}", "${aug.side}"], interpolation: bicubic}
train:
  - ${aug.squash}
  - RandomCrop
  - RandomHorizontalFlip: {p: "${aug.flip}"}
eval:
  - ${aug.squash}
  - CenterCrop
