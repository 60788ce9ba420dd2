"""`laf adapt` as a script, for `accelerate launch training/run_adaptation.py [flags]`."""

import sys

from laf_hf.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["adapt", *sys.argv[1:]]))
