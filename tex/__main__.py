"""`python -m tex` is `texc`."""

import sys

from tex.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
