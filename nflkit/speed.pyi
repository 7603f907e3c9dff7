# Tells editors and mypy that the code is in ../speed.py.
from speed import *  # noqa: F403
