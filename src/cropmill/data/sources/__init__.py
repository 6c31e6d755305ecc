"""One file for each format.

A source is a function that returns one Split, or None for a split that the dataset lacks. It is given those of
`split` ("train", "val" or "test"), `root` and the other `data.*` settings that it names as parameters.
"""
