"""Notes, progress bars, and tables and commands that are safe to print, whatever a user's data hold."""

import logging
import os
import re
import shlex
import sys
import threading
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

SPACE = "␣"
log = logging.getLogger("nfl")  # takes every note and warning


def command(script: str, *arguments: object) -> str:
    """A command to copy. It calls the script as the user called this one, and is quoted for their shell.

    It is empty if an argument cannot be printed as it is, since the command would then name something else.
    """
    if not all(str(argument).isprintable() for argument in arguments):
        return ""
    program = f"nfl-{script}" if Path(sys.argv[0]).stem.startswith("nfl-") else f"python {script}.py"
    quote = _quote_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join([program, *(quote(str(argument)) for argument in arguments)])


def _quote_for_windows(argument: str) -> str:
    """cmd.exe knows only double quotes. Inside them, a quote is doubled, and so are the backslashes before one."""
    if re.fullmatch(r"[\w./\\:=-]+", argument):
        return argument
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '""') + '"'


def printable(text: str) -> str:
    """Spell out line breaks and control characters, so that a user's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shortened(text: str) -> str:
    """At most 40 characters, for a cell of a table."""
    return text if len(text) <= 40 else text[:37] + "..."


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", ..." if len(names) > 30 else "")


def entry(token: str) -> str:
    """A vocabulary entry with its spaces made visible, so that `film` and ` film` can be told apart."""
    return printable(token.replace(" ", SPACE))


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    )


class _Bar(tqdm):
    monitor_interval = 0  # tqdm would start a thread in the host process


_Bar.set_lock(threading.RLock())  # tqdm's own lock would fix the host's start method for multiprocessing


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> "tqdm[Any]":
    """A bar with the time left. It is shown when it has a description and the "nfl" logger shows notes."""
    hidden = not description or not log.isEnabledFor(logging.INFO)
    interval = 0.2 if os.isatty(2) else 30
    return _Bar(
        desc=description, total=total, initial=initial, unit=unit, disable=hidden, mininterval=interval, delay=1
    )
