"""A released import name, which the wheel installs at the top level. The code is in nflkit/train.py there."""

from nflkit.train import *  # noqa: F403
