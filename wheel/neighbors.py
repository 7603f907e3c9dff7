"""A released import name, which the wheel installs at the top level. The code is in nflkit/neighbors.py there."""

import sys

import nflkit.neighbors

sys.modules[__name__] = nflkit.neighbors
