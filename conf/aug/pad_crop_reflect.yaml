# pad_crop, with reflected edges (Zagoruyko and Komodakis, 2016).
defaults: [pad_crop, _self_]
padding_mode: reflect
