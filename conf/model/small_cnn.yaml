# Five convolutions, for small images and small machines.
_target_: cropmill.models.small.SmallCNN
width: 16
dropout: 0.0
