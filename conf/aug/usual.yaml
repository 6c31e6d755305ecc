# The dataset's usual crop, and a flip.
train:
  - ${data.recipe.crop}
  - RandomHorizontalFlip: {p: "${aug.flip}"}
