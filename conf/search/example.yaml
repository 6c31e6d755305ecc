# python train.py search=example: Optuna proposes each trial, and stops those that fall behind.
trials: 12
pruning: true
space:                    # in Hydra's sweep syntax
  optim.lr: tag(log, interval(0.01, 0.5))
  optim.label_smoothing: interval(0, 0.2)
  data.batch_size: choice(32, 64, 128)
