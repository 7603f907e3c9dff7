# Tells editors and mypy that the code is in ../encoder.py.
from encoder import *  # noqa: F403
