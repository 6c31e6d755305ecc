defaults:
  - groups
  - command
  - _self_

ckpt: null                  # a run folder or a checkpoint file; without data=, it is scored on its own dataset
split: null                 # train, val or test; by default test, or else val, or else all there is
rectangular: false          # keep each image's shape, in batches of similar shape

hydra:
  job: {name: evaluate}
  help:
    header: |
      Score a checkpoint or a pretrained model.
        cropmill evaluate ckpt=outputs/<run>
        cropmill evaluate -m model=resnet50 model.pretrained=true data=imagenet,imagenet_v2,imagenet_a
