"""A released import name. The code is in nflkit/settings.py."""

from nflkit.settings import *  # noqa: F403
