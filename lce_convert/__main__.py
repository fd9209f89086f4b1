import sys

from lce_convert.cli import main

sys.exit(main())
