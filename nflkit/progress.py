"""Progress bars."""

import logging
import os
import threading
from typing import Any

from tqdm import tqdm


class _Bar(tqdm):
    monitor_interval = 0  # tqdm would start a thread in the host process


_Bar.set_lock(threading.RLock())  # tqdm's own lock would fix the host's start method for multiprocessing


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> "tqdm[Any]":
    """A bar with the time left. It is shown when it has a description and the "nfl" logger shows notes."""
    hidden = not description or not logging.getLogger("nfl").isEnabledFor(logging.INFO)
    interval = 0.2 if os.isatty(2) else 30
    return _Bar(
        desc=description, total=total, initial=initial, unit=unit, disable=hidden, mininterval=interval, delay=1
    )
