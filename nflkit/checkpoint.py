"""A released import name."""

from nflkit.models.checkpoint import *  # noqa: F403
