"""`python src/train.py ...` is `nnfit train ...`."""

import sys

from nnfit.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
