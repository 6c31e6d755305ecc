"""Batch kernels: plain PyTorch that applies each sample's parameters, and never draws.

8-bit images are `words`: an int32 tensor (n, height, width) with red, green and blue in each pixel's low three
bytes. One gather then moves a whole pixel, and a compiled kernel reads and writes full vectors. Gray images repeat
their one channel. Normalised `images` are float32 (n, channels, height, width).

No result depends on the other samples in the batch or on the number of threads: sums are exact.
"""
