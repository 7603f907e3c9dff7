"""A released import name. The code is in nflkit/runtime/."""

from nflkit.runtime import *  # noqa: F403
