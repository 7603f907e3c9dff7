# Tells editors and mypy that the code is in ../nfl.py.
from nfl import *  # noqa: F403
