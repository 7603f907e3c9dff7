"""A released import name. The code is in neighbors.py."""

import sys

import nflkit.neighbors

sys.modules[__name__] = nflkit.neighbors
