"""A released import name. The code is in nflkit/settings.py."""

import sys

import nflkit.settings

sys.modules[__name__] = nflkit.settings
