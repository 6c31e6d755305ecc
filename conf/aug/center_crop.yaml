# The middle of the image, in training and evaluation alike.
keep: 1.0                 # the share of the short side
train:
  - Resize: {crop_fraction: "${aug.keep}"}
  - CenterCrop
eval: ${aug.train}
