"""The same as `cropmill train`. Try `python train.py --help`."""

import sys

from cropmill.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
