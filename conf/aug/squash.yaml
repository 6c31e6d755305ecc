# The whole image, whatever its shape. aug.flip=0.5 adds a flip.
flip: 0
train:
  - Resize: {squash: true}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
eval:
  - Resize: {squash: true}
