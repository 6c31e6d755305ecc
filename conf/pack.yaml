defaults:
  - groups
  - command
  - _self_

output: ???                 # a new folder
max_side: null              # shrink larger images to this longest side
quality: null               # JPEG quality, 1 to 100; by default each JPEG keeps its own, and other formats stay lossless
overwrite: false            # replace an output that already exists

hydra:
  run: {dir: .}
  job: {name: pack}
  help:
    header: |
      Turn a dataset into a few files that load faster.
        cropmill pack data=imagenet output=packs/imagenet
        python train.py data=pack data.root=packs/imagenet
