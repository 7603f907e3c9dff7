"""A released import name, which the wheel installs at the top level. The code is in nflkit/data.py there."""

from nflkit.data import *  # noqa: F403
