defaults:
  - groups
  - search: null
  - command
  - _self_

resume: null                # a run's folder, or a sweep's
from: null                  # a run's folder: start anew from its config, with the other overrides on top

hydra:
  job: {name: "${hydra.runtime.choices.data}"}
  help:
    header: |
      Train a classifier.
        python train.py data=cifar10 aug=pad_crop trainer.devices=4
        python train.py -m optim.lr=0.05,0.1
        python train.py resume=outputs/<run>
