"""Notes, and names and commands that are safe to print, whatever a user's data hold."""

import logging
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nflkit.speed import log as log


@contextmanager
def each_note_once() -> Iterator[None]:
    """For work that reads the same files several times, and would say the same of them."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_said = record.getMessage() in said
        said.add(record.getMessage())
        return not was_said

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def command(script: str, *arguments: object) -> str:
    """A command to copy. It calls the script as the user called this one, and is quoted for their shell.

    It is empty if an argument cannot be printed as it is, since the command would then name something else.
    """
    if not all(str(argument).isprintable() for argument in arguments):
        return ""
    program = f"nfl-{script}" if Path(sys.argv[0]).stem.startswith("nfl-") else f"python {script}.py"
    return " ".join([program, *(for_shell(str(argument)) for argument in arguments)])


def for_shell(argument: str) -> str:
    return _quote_for_windows(argument) if sys.platform == "win32" else shlex.quote(argument)


def _quote_for_windows(argument: str) -> str:
    """cmd.exe knows only double quotes. Inside them, a quote is doubled, and so are the backslashes before one."""
    if re.fullmatch(r"[\w./\\:=-]+", argument):
        return argument
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '""') + '"'


def shortened(text: str) -> str:
    """At most 40 characters, for a cell of a table."""
    return text if len(text) <= 40 else text[:37] + "..."


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", ..." if len(names) > 30 else "")
