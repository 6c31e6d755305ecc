# The images as they are.
train: []
