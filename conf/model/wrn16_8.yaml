defaults: [wrn28_10, _self_]
depth: 16
widen: 8
