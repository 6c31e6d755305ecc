"""One module for each command. Its `run` takes the jobs that Hydra composed, and returns the exit status."""
