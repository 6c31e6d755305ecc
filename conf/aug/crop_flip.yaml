# A random crop at the image's own scale, and a flip.
train:
  - RandomCrop: {pad_if_needed: true}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
eval:
  - Resize: {squash: true}
