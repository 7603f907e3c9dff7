"""A released import name, which the wheel installs at the top level. The code is in nflkit/nfl.py there."""

from nflkit.nfl import *  # noqa: F403
