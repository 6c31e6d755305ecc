# More brightness and contrast, and less saturation.
defaults: [jitter, _self_]
brightness: 0.5
contrast: 0.5
saturation: 0.3
hue: 0.0
