defaults:
  - command
  - _self_

runs: outputs               # a sweep's folder, or any folder with runs in it
baseline: null              # a setting, such as aug=none, or a run's folder; by default the best
metric: null                # any logged figure, such as test/top1; by default the one that chose the weights
output: null                # .html, .csv, .md, .tex or .svg; by default comparison.html, in that folder
overwrite: false            # replace an output that already exists

hydra:
  run: {dir: .}
  job: {name: report}
  help:
    header: |
      Compare runs.
        cropmill report runs=outputs
        cropmill report runs=outputs/<sweep> baseline=aug=none metric=test/top1 output=table.tex
