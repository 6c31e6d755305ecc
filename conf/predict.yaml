defaults:
  - groups
  - command
  - _self_

ckpt: null                  # a run folder, a checkpoint or an exported .onnx file; or give model=... model.pretrained=true
input: ???                  # an image, a folder, a list or table of paths, or a [list] of these
output: predictions.csv     # or a .jsonl file
top: 5                      # classes for each image
embeddings: null            # a .npy file for the head's inputs, with a row for each row of the output
overwrite: false            # replace an output that already exists

data:                       # for a list; by default as in training
  path_column: null
  image_folder: null

hydra:
  run: {dir: .}
  job: {name: predict}
  help:
    header: |
      Label images.
        cropmill predict ckpt=outputs/<run> input=photos/ output=predictions.csv
