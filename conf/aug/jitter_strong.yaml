# jitter, with a turn of hue.
defaults: [jitter, _self_]
hue: 0.1
