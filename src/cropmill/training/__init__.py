"""What Lightning runs: the data module, the classifier, and its optimisers and schedules."""
