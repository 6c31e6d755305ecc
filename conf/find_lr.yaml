defaults:
  - groups
  - command
  - _self_

range: [1.0e-6, 10.0]
steps: 100

hydra:
  job: {name: find_lr}
  help:
    header: |
      Try learning rates from low to high, and suggest one.
        cropmill find-lr data=cifar10
