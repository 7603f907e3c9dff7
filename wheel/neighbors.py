"""A released import name, which the wheel installs at the top level. The code is in nflkit/neighbors.py there."""

from nflkit.neighbors import *  # noqa: F403
