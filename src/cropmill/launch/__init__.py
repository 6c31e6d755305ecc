"""Where a job runs: its process, its signals and its place in a cluster."""
