name: adamw
default_lr: {scratch: 3.0e-3, pretrained: 5.0e-4}
weight_decay: 0.05
