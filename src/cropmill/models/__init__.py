"""Networks.

A model's `_target_` is a class or function that returns an nn.Module. It is given the model's own keys, and those
of `num_classes`, `channels`, `image_size`, `pretrained`, `small_stem` and `drop_path` that it names as parameters.
"""
