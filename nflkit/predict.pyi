# Tells editors and mypy that the code is in ../predict.py.
from predict import *  # noqa: F403
