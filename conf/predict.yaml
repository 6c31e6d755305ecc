defaults:
  - groups
  - command
  - _self_

ckpt: null                  # a run folder or a checkpoint file; or give model=... model.pretrained=true
trust: []                   # your own modules, which the checkpoint may then use
input: ???                  # an image, a folder, a .txt or .csv list of paths, or a [list] of these
output: predictions.csv     # or a .jsonl file
top: 5                      # classes for each image
embeddings: null            # a .npy file for the head's inputs, with a row for each row of the output

hydra:
  run: {dir: .}
  job: {name: predict}
  help:
    header: |
      Label images.
        cropmill predict ckpt=outputs/<run> input=photos/ output=predictions.csv
