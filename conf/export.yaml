defaults:
  - command
  - _self_

ckpt: ???                   # a run folder or a checkpoint file
trust: []                   # your own modules, which the checkpoint may then use
format: null                # onnx, pt2 or safetensors; by default the output's suffix, or onnx
output: null                # by default model.<format>
overwrite: false            # replace an output that already exists
int8: false                 # quantise an ONNX model; it is kept only if it loses at most a point on validation

data:
  root: null                # for int8, if the run's images have moved

hydra:
  run: {dir: .}
  job: {name: export}
  help:
    header: |
      Write a model for use elsewhere.
        cropmill export ckpt=outputs/<run> format=onnx output=model.onnx
