"""A released import name, which the wheel installs at the top level. The code is in nflkit/encoder.py there."""

import sys

import nflkit.encoder

sys.modules[__name__] = nflkit.encoder
