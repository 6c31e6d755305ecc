"""Parquet files and tar shards, which are read in place and in any order."""
