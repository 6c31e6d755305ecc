"""Which images go into train, val and test, and how copies of an image are recognised."""
