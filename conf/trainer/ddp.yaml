# Every GPU, each with a copy of the model.
devices: auto
strategy: ddp
