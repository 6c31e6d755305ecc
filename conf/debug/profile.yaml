# @package _global_
# Profile ten training steps, print the operators that took longest, and write a trace.
trainer: {max_steps: 16, limit_val_batches: 2, limit_test_batches: 2}
logger: {name: csv}
callbacks:
  profile: {_target_: cropmill.training.callbacks.Profile, skip: 5, steps: 10}
