defaults:
  - command
  - _self_

runs: outputs               # a sweep's folder, or any folder with runs in it
output: null                # by default comparison.html, in that folder
overwrite: false            # replace an output that already exists

hydra:
  run: {dir: .}
  job: {name: report}
  help:
    header: |
      Compare runs.
        cropmill report runs=outputs
