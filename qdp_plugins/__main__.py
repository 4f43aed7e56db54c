"""`python -m qdp_plugins` is the `qdp` command."""

import sys

from qdp_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main())
