"""The folder of a finished run: writing it, checking it, opening it, and predicting with its model.

What an unfinished run needs is in training/.
"""

from nflkit.runs.run import Run, as_run, open_run

__all__ = ["Run", "as_run", "open_run"]
