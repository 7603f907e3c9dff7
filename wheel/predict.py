"""A released import name, which the wheel installs at the top level. The code is in nflkit/predict.py there."""

from nflkit.predict import *  # noqa: F403
