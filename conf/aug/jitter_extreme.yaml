# From black to double brightness, and any hue.
defaults: [jitter, _self_]
brightness: 1.0
contrast: 1.0
saturation: 0.5
hue: 0.5
