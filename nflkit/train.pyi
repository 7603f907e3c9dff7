# Tells editors and mypy that the code is in ../train.py.
from train import *  # noqa: F403
