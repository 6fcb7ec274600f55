"""`python -m emsl_dist` is the `emsl` command."""

import sys

from emsl_dist.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
