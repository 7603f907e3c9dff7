"""A released import name, which the wheel installs at the top level. The code is in nflkit/train.py there."""

import sys

import nflkit.train

sys.modules[__name__] = nflkit.train
