# Brightness and saturation alone.
defaults: [jitter, _self_]
brightness: 0.12549019607843137  # 32 / 255
contrast: 0.0
saturation: 0.5
hue: 0.0
