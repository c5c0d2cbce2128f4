import sys

from raygraph.cli import main

sys.exit(main())
