defaults:
  - command
  - _self_

ckpt: ???                   # a run folder or a checkpoint file
trust: []                   # your own modules, which the checkpoint may then use
format: null                # onnx, pt2 or safetensors; by default the output's suffix, or onnx
output: null                # by default model.<format>
overwrite: false            # replace an output that already exists

hydra:
  run: {dir: .}
  job: {name: export}
  help:
    header: |
      Write a model for use elsewhere.
        cropmill export ckpt=outputs/<run> format=onnx output=model.onnx
