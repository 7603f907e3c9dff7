"""A released import name, which the wheel installs at the top level. The code is in nflkit/predict.py there."""

import sys

import nflkit.predict

sys.modules[__name__] = nflkit.predict
