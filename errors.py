"""A released import name. The code is in nflkit/errors.py."""

import sys

import nflkit.errors

sys.modules[__name__] = nflkit.errors
