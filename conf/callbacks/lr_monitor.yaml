# Log the learning rate of every parameter group.
lr_monitor:
  _target_: pytorch_lightning.callbacks.LearningRateMonitor
