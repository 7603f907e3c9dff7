"""A released import name, which the wheel installs at the top level. The code is in nflkit/encoder.py there."""

from nflkit.encoder import *  # noqa: F403
