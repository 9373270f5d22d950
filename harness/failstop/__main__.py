import sys

from failstop.cli import main

sys.exit(main())
