"""`laf train` as a script, for `accelerate launch training/run_translation.py [RECIPE.yaml] [flags]`."""

import sys

from laf_hf.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
