# The dataset's usual crop and flip, TrivialAugment, and random erasing.
erase: 0.1
sampling: nearest         # or bilinear
train:
  - ${data.recipe.crop}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
  - TrivialAugmentWide: {interpolation: "${aug.sampling}"}
