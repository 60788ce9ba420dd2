"""`python -m laf_hf.cli`, by which a study starts its training runs."""

import sys

from laf_hf.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
