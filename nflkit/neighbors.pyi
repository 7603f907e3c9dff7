# Tells editors and mypy that the code is in ../neighbors.py.
from neighbors import *  # noqa: F403
