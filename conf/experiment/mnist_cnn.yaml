# @package _global_
# Source: the batch size and epochs of PyTorch's MNIST example. Published: about 99.2%, as usually quoted.
# The network and optimiser are ours: the example has two convolutions and Adadelta.
# Measured: only a few steps have been run.
defaults:
  - override /data: mnist
  - override /aug: usual
  - override /model: small_cnn
  - override /optim: sgd

data: {batch_size: 64}
trainer: {max_epochs: 14}
