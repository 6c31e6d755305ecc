defaults:
  - groups
  - command
  - _self_

output: null                # by default inspect.html, in a new folder under outputs/

hydra:
  job: {name: inspect}
  help:
    header: |
      Read a whole dataset, and report on it.
        cropmill inspect data=folder data.root=photos
