# Zagoruyko and Komodakis, 2016.
_target_: cropmill.models.resnet.WideResNet
depth: 28
widen: 10
dropout: 0.0
