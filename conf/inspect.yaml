defaults:
  - groups
  - command
  - _self_

output: null                # by default inspect.html, in a new folder under outputs/
overwrite: false            # replace an output that already exists

hydra:
  job: {name: inspect}
  help:
    header: |
      Read a whole dataset, and report on it.
        cropmill inspect data=folder data.root=photos
