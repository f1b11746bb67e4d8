import sys

from zgrad.cli import main

sys.exit(main())
