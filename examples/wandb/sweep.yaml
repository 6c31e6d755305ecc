# wandb sweep examples/wandb/sweep.yaml, and then the `wandb agent` command that it prints, on each machine.
project: cropmill
method: bayes
metric: {name: val/top1, goal: maximize}
parameters:
  optim.lr: {distribution: log_uniform_values, min: 0.01, max: 0.5}
  optim.label_smoothing: {min: 0.0, max: 0.2}
  aug: {values: [none, usual]}
command: [cropmill, train, data=digits, "${args_no_hyphens}"]
