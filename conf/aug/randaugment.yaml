# The dataset's usual crop and flip, RandAugment, and random erasing.
num_ops: 2
magnitude: 9
erase: 0.25
train:
  - ${data.recipe.crop}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
  - RandAugment: {num_ops: "${aug.num_ops}", magnitude: "${aug.magnitude}"}
