"""A released import name. The code is in nflkit/runtime.py."""

import sys

import nflkit.runtime

sys.modules[__name__] = nflkit.runtime
