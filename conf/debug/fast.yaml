# @package _global_
# A few steps of everything, to see that it all runs. The scores are of two batches.
data: {compile: false, cache: none}
model: {compile: false}
trainer: {max_steps: 3, log_every_n_steps: 1, limit_val_batches: 2, limit_test_batches: 2}
logger: {name: csv}
