"""A released import name, which the wheel installs at the top level. The code is in nflkit/data.py there."""

import sys

import nflkit.data

sys.modules[__name__] = nflkit.data
