# Gentle jitter, and evaluation on the whole short side.
defaults: [jitter, _self_]
brightness: 0.2
contrast: 0.2
saturation: 0.2
hue: 0.2
crop_fraction: 1.0
