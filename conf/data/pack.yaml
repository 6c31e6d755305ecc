# @package _global_
# A folder that `cropmill pack` wrote. It remembers the settings of the dataset that it was made from:
# those below, and any other `data` key that training reads and that nothing else sets.
defaults:
  - override /aug: usual
  - override /model: resnet18

data:
  _target_: cropmill.data.sources.pack.pack
  root: null                # to be given: a folder or a URL
  disk_cache_gb: null       # for a remote pack; by default half of the free space, up to 200
  multi_label: ${cropmill.packed:${data.root},multi_label}
  batch_size: ${cropmill.packed:${data.root},batch_size}
  image_size: ${cropmill.packed:${data.root},image_size}
  val_fraction: ${cropmill.packed:${data.root},val_fraction}
  flip: ${cropmill.packed:${data.root},flip}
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
