"""A released import name. The code is in nflkit/runs/."""

from nflkit.runs import *  # noqa: F403
