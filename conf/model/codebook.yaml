# For speed runs on small images on a CPU: a fixed first layer from k-means, and a few wide convolutions after it.
_target_: cropmill.models.codebook.CodebookNet
codes: 96                           # the first layer's filters
stride: 4                           # it divides the resolution by this
width: 48                           # a 1×1 convolution mixes the codes into this many channels
stages: [[80], [144, 144], [256]]   # each 3×3 convolution's width, with a pooling between stages
mirror: false                       # tie each filter to its mirror image; not for digits or text
