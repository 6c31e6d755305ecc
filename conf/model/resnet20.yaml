# He et al., 2015, for CIFAR.
_target_: cropmill.models.resnet.CifarResNet
depth: 20
