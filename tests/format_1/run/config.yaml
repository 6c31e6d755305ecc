seed: 0
data:
  _target_: cropmill.data.sources.folder.folder
  root: /tmp/fx/photos
  mirror: null
  batch_size: 4
  eval_batch_size: null
  image_size: 16
  eval_size: null
  start_size: null
  grow:
  - 0.0
  - 0.75
  channels: null
  classes: null
  val_fraction: 0.25
  split_seed: 0
  stride: 1
  fraction: 1.0
  balance: false
  on_error: raise
  threads: null
  cache: auto
  cache_share: 0.5
  compile: false
  flip: 0.5
  normalize: null
  mean: null
  std: null
  white: 1
  crop_fraction: null
  interpolation: null
  recipe:
    epochs: 10
    pretrained: true
    weight_decay: 0.0001
    normalize: imagenet
    mean: null
    std: null
    crop_fraction: 0.875
    crop:
    - RandomResizedCrop: {}
    eval:
    - Resize
    - CenterCrop
    only_own_classes: false
  exif: true
aug:
  train:
  - RandomResizedCrop:
      scale:
      - 0.08
      - 1.0
      ratio:
      - 0.75
      - 1.3333333333333333
      interpolation: null
  - RandomHorizontalFlip:
      p: 0.5
  eval:
  - Resize
  - CenterCrop
  flip: 0.5
  alternate_flip: false
  mixup: 0
  cutmix: 0
  erase: 0
  views: 1
  dtype: float32
  sizes_for: null
  normalize: null
  crop_fraction: null
  scale:
  - 0.08
  - 1.0
  ratio:
  - 0.75
  - 1.3333333333333333
  interpolation: null
model:
  _target_: cropmill.models.small.SmallCNN
  pretrained: false
  finetune_lr_scale: 1
  small_stem: null
  drop_path: 0
  compile: false
  init_from: null
  freeze: false
  unfreeze: 0
  width: 2
  dropout: 0.0
optim:
  name: adamw
  lr: 0.003
  default_lr:
    scratch: 0.003
    pretrained: 0.0005
  momentum: 0.9
  nesterov: true
  betas:
  - 0.9
  - 0.999
  weight_decay: 0.05
  decay_all: false
  layer_decay: 1.0
  schedule: cosine
  warmup: 0.05
  warmup_epochs: null
  hold: 0
  milestones:
  - 0.5
  - 0.75
  gamma: 0.1
  loss: cross_entropy
  label_smoothing: 0.1
  ema: 0
  ema_every: 1
  muon:
    momentum: 0.95
    steps: 5
    renormalize: false
    head_lr: 0.05
    bias_lr: 0.05
    rest_decay: 0
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: ddp
  sync_batchnorm: false
  precision: 32-true
  max_epochs: 3
  max_steps: null
  limit_train_batches: null
  accumulate_grad_batches: 1
  gradient_clip_val: null
  check_val_every_n_epoch: 1
  patience: null
  log_every_n_steps: 50
test:
  tta: none
  precision: 32-true
checkpoint:
  every_n_steps: null
  every_minutes: 10
logger:
  name: csv
  project: cropmill
  entity: null
  group: null
  tags: []
  mode: null
  upload: []
resume: null
trust: []
sweep:
  parallel: 1
choices:
  data: folder
  aug: resized_crop
  model: small_cnn
  optim: adamw
  trainer: default
  logger: csv
overrides:
- data=folder
- data.root='photos'
- model=small_cnn
- model.width=2
- data.image_size=16
- data.batch_size=4
- data.val_fraction=0.25
- logger=csv
- trainer.precision=32
- trainer.accelerator=cpu
- trainer.max_epochs=3
format: 1
