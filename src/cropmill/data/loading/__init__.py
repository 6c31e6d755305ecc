"""From a split to batches on the training device."""
