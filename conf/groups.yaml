# The config groups, in the order that lets a dataset choose its preset, model and optimiser, and an experiment all.
defaults:
  - base
  - trainer: default
  - logger: wandb
  - model: small_cnn
  - optim: sgd
  - module: null
  - loss: null
  - scheduler: null
  - callbacks: null
  - metrics: null
  - aug: none
  - data: digits
  - experiment: null
  - debug: null
  - _self_

trust: []                   # your own modules, which a checkpoint or a stored run may then use
sweep:
  parallel: 1               # jobs at a time, each on GPUs or cores of its own; auto for as many as fit
