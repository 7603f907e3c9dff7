"""A released import name, which the wheel installs at the top level. The code is in nflkit/nfl.py there."""

import sys

import nflkit.nfl

sys.modules[__name__] = nflkit.nfl
