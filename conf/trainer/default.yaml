# One device: a GPU if there is one.
devices: 1
