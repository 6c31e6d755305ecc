# @package _global_
# A folder that `cropmill pack` wrote. It remembers the settings of the dataset that it was made from.
defaults:
  - override /aug: usual
  - override /model: resnet18

data:
  _target_: cropmill.data.sources.pack.pack
  root: null                # to be given
  batch_size: ${cropmill.packed:${data.root},batch_size}
  image_size: ${cropmill.packed:${data.root},image_size}
  val_fraction: ${cropmill.packed:${data.root},val_fraction}
  flip: ${cropmill.packed:${data.root},flip}
  eval_batch_size: ${cropmill.packed:${data.root},eval_batch_size}
  eval_size: ${cropmill.packed:${data.root},eval_size}
  start_size: ${cropmill.packed:${data.root},start_size}
  grow: ${cropmill.packed:${data.root},grow}
  channels: ${cropmill.packed:${data.root},channels}
  split_seed: ${cropmill.packed:${data.root},split_seed}
  balance: ${cropmill.packed:${data.root},balance}
  exif: ${cropmill.packed:${data.root},exif}
  value_range: ${cropmill.packed:${data.root},value_range}
  background: ${cropmill.packed:${data.root},background}
  normalize: ${cropmill.packed:${data.root},normalize}
  mean: ${cropmill.packed:${data.root},mean}
  std: ${cropmill.packed:${data.root},std}
  white: ${cropmill.packed:${data.root},white}
  crop_fraction: ${cropmill.packed:${data.root},crop_fraction}
  crop_mode: ${cropmill.packed:${data.root},crop_mode}
  interpolation: ${cropmill.packed:${data.root},interpolation}
  recipe:
    standard: ${cropmill.packed:${data.root},recipe.standard}
    epochs: ${cropmill.packed:${data.root},recipe.epochs}
    pretrained: ${cropmill.packed:${data.root},recipe.pretrained}
    weight_decay: ${cropmill.packed:${data.root},recipe.weight_decay}
    normalize: ${cropmill.packed:${data.root},recipe.normalize}
    mean: ${cropmill.packed:${data.root},recipe.mean}
    std: ${cropmill.packed:${data.root},recipe.std}
    crop_fraction: ${cropmill.packed:${data.root},recipe.crop_fraction}
    eval: ${cropmill.packed:${data.root},recipe.eval}
    crop: ${cropmill.packed:${data.root},recipe.crop}
    only_own_classes: ${cropmill.packed:${data.root},recipe.only_own_classes}
