"""A released import name. The code is in nflkit/errors.py."""

from nflkit.errors import *  # noqa: F403
