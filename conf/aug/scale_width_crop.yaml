# Width 256, a random crop that is padded if the image is short, and a flip.
sizes_for: 224
width: 256
train:
  - Resize: {size: [null, "${aug.width}"]}
  - RandomCrop: {pad_if_needed: true}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
eval:
  - Resize: {size: [null, "${aug.width}"]}
  - CenterCrop
