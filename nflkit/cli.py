"""What the scripts share: common flags, notes on standard error, errors of one line, and surviving `| head`."""

import argparse
import errno
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TextIO

from nflkit.errors import UserError
from nflkit.runtime.devices import is_out_of_memory
from nflkit.terminal import log, printable

# A flag that takes several values may also be repeated, and then all its values count.
MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}


class Parser(argparse.ArgumentParser):
    """A parser with the flags of every script, whose errors are one line."""

    def __init__(self, description: str | None) -> None:
        super().__init__(description=description, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False)
        self.machine = self.add_argument_group("machine")
        self.machine.add_argument("--device", default="auto", help="cpu, cuda, cuda:N or mps (default: the best here)")
        self.machine.add_argument(
            "--precision", default="auto", choices=["auto", "fp32", "bf16"], help="default: bf16 where it is native"
        )

    def add_file_flags(self) -> None:
        add = self.add_argument_group(
            "files: CSV, TSV, JSON, Parquet, .xlsx, any as .gz, or class folders"
        ).add_argument
        add("--text-column", action="append", metavar="NAME", help="default: text or the like; repeat it to join some")
        add("--pair-column", metavar="NAME", help="the second text of a pair, or none (default: by the usual headers)")
        add("--label-column", metavar="NAME", help="default: label, sentiment, target or class")
        add("--labels-are-classes", action="store_true", help="take labels as written, even 3.10")
        add("--no-header", action="store_true", help="row 1 is data; columns go by number, from 1")
        add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")

    def given(self, argv: Sequence[str] | None) -> dict[str, Any]:
        """The values of the flags, without those that are unset or turned off."""
        flags = vars(self.parse_args(argv)).items()
        return {
            name: value for name, value in flags if value is not None and (value is not False or name == "cuda_graphs")
        }

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}\n")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)


@contextmanager
def as_script(parser: Parser) -> Iterator[None]:
    """Set the process up for a script: notes go to standard error, and a user's mistake ends it with exit code 2."""
    notes = _Notes()
    log.addHandler(notes)
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # its retry notes would bury our one line
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with outliving_readers(), _errors_of_one_line(parser):
            yield
            sys.stdout.flush()
    finally:
        log.removeHandler(notes)
        log.setLevel(logging.NOTSET)


@contextmanager
def _errors_of_one_line(parser: Parser) -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt as stop:
        parser.exit(130, f"{printable(str(stop)) or 'stopped'}\n")
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        less = (
            "lower --batch-size or --max-length, try --no-cuda-graphs, "
            if "--batch-size" in parser.format_help()
            else ""
        )
        parser.error(f"the GPU is out of memory: {less}end other programs on it, or use --device cpu")


class _Stream:
    """A stream that drops what is written once nobody reads it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.reader_left = stream, False

    def write(self, text: str) -> int:
        with self._unless_reader_left():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._unless_reader_left():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _unless_reader_left(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            on_windows = sys.platform == "win32" and error.errno == errno.EINVAL  # its error for a closed pipe
            if not isinstance(error, BrokenPipeError) and not on_windows:
                raise
            self.reader_left = True
            with open(os.devnull, "wb") as nowhere:  # Python flushes once more as it exits
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def outliving_readers() -> Iterator[None]:
    """Inside, writing to a closed pipe through `sys.stdout` or `sys.stderr` is no error."""
    before = sys.stdout, sys.stderr
    streams: list[Any] = [_Stream(stream) for stream in before]
    sys.stdout, sys.stderr = streams
    try:
        yield
    finally:
        sys.stdout, sys.stderr = before
        for stream in streams:
            with suppress(OSError):
                stream.flush()


def is_read(stream: TextIO) -> bool:
    """False once the reader has left. Work whose only result goes to this stream can then stop."""
    return not (isinstance(stream, _Stream) and stream.reader_left)
