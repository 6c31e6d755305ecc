# The mean of each class's F1 score.
f1:
  _target_: torchmetrics.classification.F1Score
  average: macro
