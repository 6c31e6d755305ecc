# Every GPU, with the weights, gradients and optimiser state divided among them.
devices: auto
strategy: fsdp
