"""`python -m safe_init` is the `safe-init` command."""

import sys

from safe_init.cli import main

if __name__ == "__main__":
    sys.exit(main())
