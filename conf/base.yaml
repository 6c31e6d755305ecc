# Every key, with its default. The files in data/, aug/, model/, optim/, trainer/ and logger/ change some of them.
# null means that cropmill chooses.
seed: 0
pdb: false                  # open the debugger where a job fails
# Values for keys that are null, from the first tier that fits the device and the number of training images:
# {accelerator: cpu, most_images: 500, values: {data.image_size: 224}}. With if_familiar: true, validation must also
# show that the pretrained features suit the images.
tiers: []

data:
  _target_: ???             # the function that reads a split
  root: ${oc.env:CROPMILL_DATA,data}
  mirror: null              # a URL or a folder that has the dataset's files, in place of the official host
  batch_size: 128           # one forward pass, over all devices
  eval_batch_size: null     # batch_size, or on a GPU up to 8 times that for small images
  image_size: null          # a number or [h,w]; the images' own size, or 224 for photos
  eval_size: null           # follows image_size
  start_size: null          # progressive resizing: train at this size first,
  grow: [0.0, 0.75]         # and grow to image_size between these shares of the epochs
  channels: null            # 1 or 3
  classes: null             # a list of the classes to keep
  include: null             # globs: use only the files that match one
  exclude: null             # globs: leave out the files that match one
  multi_label: false        # an image may have any number of labels
  label_separator: null     # between the labels in one cell, or false; by default the evident one
  val_fraction: 0.1         # held out when there is no validation split; 0 trains on everything
  folds: null               # cross-validate: divide the training images into this many folds,
  fold: 0                   # and hold this one out, counted from 0
  group_pattern: null       # a regular expression; images whose paths give the same match are never split up
  split_seed: 0             # for the hold-out, the folds and `fraction`, apart from `seed`
  stride: 1                 # train on every n-th image, counted class by class
  fraction: 1.0             # train on this share of each class
  one_batch: false          # train on a single batch, to check that the model can fit it
  balance: false            # draw each class equally often
  on_error: raise           # or skip: leave out unreadable training files, and list them
  threads: null             # for decoding, on each rank
  cache: auto               # or ram, or none
  cache_share: 0.5          # of the free memory, at most, for cache=auto
  compile: null             # compile the augmentation kernels; by default when the job is long enough to repay it
  flip: 0.5                 # the chance of a horizontal flip
  exif: null                # false keeps photos as stored; by default they are turned upright
  value_range: null         # [black,white] for images of more than 8 bits; by default found from the training images
  background: null          # the gray level, 0 to 255, under transparent pixels; by default one that shows the content
  normalize: null           # dataset, computed, imagenet, half, none or caffe
  mean: null                # one value for each channel, on the scale of 0 to `white`
  std: null
  white: 1
  crop_fraction: null       # the share of the short side that evaluation keeps
  crop_mode: null           # center, squash or border: how evaluation fits an oblong image
  interpolation: null       # nearest, bilinear or bicubic
  recipe:                   # what suits the dataset; pretrained weights, the preset and the keys above come first
    epochs: 30
    pretrained: false
    weight_decay: 5.0e-4
    normalize: computed
    mean: null
    std: null
    crop_fraction: 1.0
    crop: [{RandomCrop: {padding: 4}}]
    eval: [Resize, CenterCrop]
    standard: false         # a published benchmark, whose splits stay as they are, with any copies in them
    only_own_classes: false # `evaluate` scores among this dataset's classes, and not all of the model's

aug:
  train: []
  eval: ${data.recipe.eval}
  flip: ${data.flip}
  alternate_flip: false     # mirror each image in every second epoch, not at random
  mixup: 0                  # alpha; with cutmix too, each sample gets one of the two
  cutmix: 0                 # alpha
  erase: 0                  # the chance of random erasing
  views: 1                  # independent views of each image, from one decode
  dtype: float32            # or float16, or bfloat16
  sizes_for: null           # the ops' sizes are written for images of this side, and scale with data.image_size
  normalize: null           # the preset's own, unless pretrained weights or data.normalize say otherwise
  crop_fraction: null       # likewise

model:
  _target_: ???             # the function that builds the network
  pretrained: false
  finetune_lr_scale: 1      # multiplies the default learning rate for pretrained weights
  small_stem: null          # keep the resolution in the first layers; by default from scratch, up to 64 px
  drop_path: 0              # stochastic depth, at the last block
  compile: null             # torch.compile; by default for long runs on a GPU
  cuda_graph: null          # replay the network's forward and backward pass; by default where that is safe and repays
  init_from: null           # a run folder or checkpoint to start from; other classes get a new head
  probe: false              # start from a logistic head, with its penalty chosen on validation; and write suspects.csv
  freeze: false             # train the head alone,
  tail: null                # or with this many stages before it
  cached_views: null        # run the frozen stages once, for evaluation's view of each image and this many in all
  token_drop: null          # the share of a ViT's cached patches that each step leaves out
  unfreeze: 0               # thaw the stages from the head down, over this share of the steps

# Each `_target_` is called with the keys beside it, and with what else it names of those in docs/extending.md.
module:
  _target_: cropmill.Classifier

loss:
  _target_: null            # called with logits and targets; in place of optim.loss

scheduler:
  _target_: null            # stepped with the optimiser; in place of optim.schedule

metrics: {}                 # torchmetrics, by name: ++metrics.f1._target_=torchmetrics.classification.MulticlassF1Score

callbacks:                  # by name; null removes one
  divergence_guard: {_target_: cropmill.training.callbacks.DivergenceGuard}
  checkpointing: {_target_: cropmill.training.callbacks.Checkpointing}
  schedule: {_target_: cropmill.training.callbacks.Scheduling}
  freezing: {_target_: cropmill.training.callbacks.Freezing}
  ema: {_target_: cropmill.training.callbacks.MovingAverage}
  throughput: {_target_: cropmill.training.callbacks.Throughput}
  progress: {_target_: cropmill.training.callbacks.Progress}

optim:
  _target_: null            # any optimiser, in place of `name`
  name: sgd
  lr: null                  # one of default_lr, or a `_target_`'s own default
  default_lr: {scratch: 0.1, pretrained: 0.01}
  momentum: 0.9
  nesterov: true
  betas: [0.9, 0.999]
  weight_decay: ${data.recipe.weight_decay}
  decay_all: false          # decay norms and biases too
  layer_decay: 1.0          # each stage's learning rate, over that of the stage after it
  schedule: cosine          # or step, one_cycle, linear or constant
  warmup: 0.05              # a share of the steps
  warmup_epochs: null       # in place of warmup
  hold: 0                   # cosine and linear: the share of the steps after warm-up that stay at the peak
  milestones: [0.5, 0.75]   # step: the shares of the steps at which the rate is multiplied by gamma
  gamma: 0.1
  loss: ${cropmill.if:${data.multi_label},bce,cross_entropy}
  label_smoothing: 0.1
  ema: 0                    # the decay of a moving average of the weights, such as 0.999
  ema_every: 1              # steps between its updates
  muon:                     # for optim=muon, which leaves the head, norms and biases to SGD
    momentum: 0.95
    steps: 5                # of Newton-Schulz
    renormalize: false      # hold each weight's norm fixed, in place of decaying it
    head_lr: 0.05
    bias_lr: 0.05
    rest_decay: 0           # the decay of what SGD trains, times its learning rate

trainer:                    # +trainer.<name>=... passes any other argument to Lightning's Trainer
  accelerator: auto         # or cpu, cuda or mps
  devices: 1                # on each node; a number, a list of GPUs, or auto for all
  num_nodes: 1
  strategy: ddp             # on several devices; or fsdp
  sync_batchnorm: false
  precision: null           # 32-true, bf16-mixed or 16-mixed; by default mixed where the device has it natively
  max_epochs: null          # data.recipe.epochs, unless max_steps is set; with model.probe it may be 0
  max_steps: null           # optimiser steps
  limit_train_batches: null # a count, or a share, of each epoch
  accumulate_grad_batches: 1
  gradient_clip_val: null   # the largest norm of the gradient
  check_val_every_n_epoch: 1
  patience: null            # stop after this many validations without a better one
  log_every_n_steps: 50

test:
  enabled: true             # false leaves the test split unscored
  tta: none                 # test-time augmentation: flip, or translate, which also flips
  precision: 32-true

checkpoint:                 # also saved at each epoch's end
  every_n_steps: null
  every_minutes: 10
  # The logged figure that chooses best.ckpt, counts for patience and ranks sweeps.
  monitor: ${cropmill.if:${data.multi_label},val/map,val/top1}
  mode: null                # max or min; by default min for a name with "loss" or "error" in it

logger:
  _target_: null            # any Lightning logger, in place of `name`
  name: null                # wandb, csv or tensorboard
  run_name: null            # by default what sets the run apart
  project: cropmill
  entity: null
  group: null               # the sweep's name
  tags: []
  mode: null                # online or offline; by default online when logged in
  upload: []                # any of images, code and checkpoints
