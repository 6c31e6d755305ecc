defaults: [resnet20, _self_]
depth: 56
