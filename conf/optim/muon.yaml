# Orthogonalised momentum for the hidden layers' weights (Jordan et al., 2024), and SGD for the rest.
name: muon
default_lr: {scratch: 0.02, pretrained: 0.002}
weight_decay: 0.01
schedule: linear
