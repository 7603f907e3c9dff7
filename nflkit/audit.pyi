# Tells editors and mypy that the code is in ../audit.py.
from audit import *  # noqa: F403
