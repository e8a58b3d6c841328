"""`python -m sequoia`, which needs no install."""

import sys

from sequoia.cli.main import main

sys.exit(main())
