# @package _global_
# What the datasets of Parquet files and tar shards share.
data:
  image_column: null        # a column of Parquet, or an extension in a tar, such as jpg; by default the only one
  label_column: null        # by default found by its name; or a list of columns that hold 0 and 1
  split_column: null        # by default one called split, if no shard's name tells of val or test; false for none
  group_column: null        # such as a patient; images with the same value are never split up
  disk_cache_gb: null       # for remote and unpacked shards; by default half of the free space, up to 200
  batch_size: 32
  recipe: {epochs: 10, pretrained: true}
