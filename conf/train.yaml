defaults:
  - groups
  - search: null
  - command
  - _self_

resume: null                # a run's folder, or a sweep's
trust: []                   # your own modules, which a stored run may then use
sweep:
  parallel: 1               # jobs at a time, each on GPUs or cores of its own

hydra:
  job: {name: "${hydra.runtime.choices.data}"}
  help:
    header: |
      Train a classifier.
        python train.py data=cifar10 aug=pad_crop trainer.devices=4
        python train.py -m optim.lr=0.05,0.1
        python train.py resume=outputs/<run>
