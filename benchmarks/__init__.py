"""Each benchmark measures cropmill and its peers in one run. `python -m benchmarks --help` lists them."""
