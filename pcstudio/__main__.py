"""`python -m pcstudio` is the `pcstudio` command."""

import sys

from pcstudio.cli import main

if __name__ == "__main__":
    sys.exit(main())
