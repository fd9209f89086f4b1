"""Without a C compiler the install still succeeds, and files run without our kernels."""

import runpy
from pathlib import Path

from setuptools import setup

building = runpy.run_path("kernels/setup.py")["building"]
setup(**building(Path("kernels"), "lce_convert._kernels", optional=True))
