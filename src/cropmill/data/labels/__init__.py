"""Tables of labels: which file is one, what its columns mean, and which image each row names."""
