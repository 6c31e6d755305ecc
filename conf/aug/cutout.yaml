# pad_crop, and then a square hole (DeVries and Taylor, 2017).
defaults: [pad_crop, _self_]
hole: 0.5                 # of the side
train:
  - RandomCrop: {padding: "${aug.padding}", padding_mode: "${aug.padding_mode}"}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
  - Cutout: {fraction: "${aug.hole}"}
