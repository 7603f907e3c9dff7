"""A released import name. The code is in nflkit/runs.py."""

import sys

import nflkit.runs

sys.modules[__name__] = nflkit.runs
