# @package _global_
# Any of torchvision's classification datasets: data=torchvision data.name=STL10.
defaults:
  - override /aug: usual
  - override /model: resnet18

data:
  _target_: cropmill.data.sources.torchvision.torchvision
  name: ???
  download: false           # by torchvision's own downloader
  options: null             # further arguments, such as {split: balanced}
  recipe: {standard: true, crop: [{RandomResizedCrop: {scale: [0.35, 1.0]}}]}
