# Tells editors and mypy that the code is in ../data.py.
from data import *  # noqa: F403
