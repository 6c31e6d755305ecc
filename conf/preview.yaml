defaults:
  - groups
  - command
  - _self_

images: null                # rows for each preset: 6, or 2 when presets are compared
draws: 6
output: null                # by default preview.png, in a new folder under outputs/
overwrite: false            # replace an output that already exists

hydra:
  job: {name: preview}
  help:
    header: |
      Draw what a preset does to a dataset.
        cropmill preview data=cifar10 aug=trivialaugment
        cropmill preview -m data=cifar10 aug=pad_crop,cutout,randaugment
