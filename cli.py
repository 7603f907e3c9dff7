"""What the scripts share: common flags, one-line errors, and tables that are safe on a terminal."""

import argparse
import io
import logging
import os
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import torch

from errors import UserError

SPACE = "␣"


class Parser(argparse.ArgumentParser):
    """A parser with the flags of every script, whose errors are one line."""

    def __init__(self, description: str | None) -> None:
        super().__init__(description=description, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False)
        self.machine = self.add_argument_group("machine")
        self.machine.add_argument("--device", default="auto", help="cpu, cuda, cuda:N or mps (default: the best here)")
        self.machine.add_argument(
            "--precision", default="auto", choices=["auto", "fp32", "bf16"], help="default: bf16 where it is native"
        )

    def add_file_flags(self, labels: bool = True) -> None:
        group = self.add_argument_group("files: CSV, TSV, JSON Lines or Parquet")
        group.add_argument("--text-column", metavar="NAME", help="default: text, sentence, review or comment_text")
        if labels:
            group.add_argument("--label-column", metavar="NAME", help="default: label, sentiment, target or class")
        group.add_argument("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}\n")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print("warning: " * (record.levelno >= logging.WARNING) + printable(record.getMessage()), file=sys.stderr)


@contextmanager
def reporting(parser: Parser) -> Iterator[None]:
    """Show notes on standard error, and end on a user's mistake with one line and exit code 2."""
    log, notes = logging.getLogger("nfl"), _Notes()
    log.addHandler(notes)
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # its retry notes would bury our one line
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt as stop:
        parser.exit(130, f"{printable(str(stop)) or 'stopped'}\n")
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):  # MPS has no class
            raise
        parser.error("the GPU is out of memory: train with a lower --batch-size or --max-length, or use --device cpu")
    finally:
        log.removeHandler(notes)
        log.setLevel(logging.NOTSET)


def command(name: str) -> str:
    """How to call a script, in the way that the user called this one."""
    return f"nfl-{name}" if Path(sys.argv[0]).stem.startswith("nfl-") else f"python {name}.py"


def printable(text: str) -> str:
    """Spell out line breaks and control characters, so that a user's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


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
