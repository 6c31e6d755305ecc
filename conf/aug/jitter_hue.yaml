# jitter, with a wide turn of hue.
defaults: [jitter, _self_]
hue: 0.2
