"""A released import name."""

from nflkit.models.tokenization import *  # noqa: F403
