"""What the toolkit's commands add to the reference's set-up of a script: several processes, and surviving `| head`."""

import atexit
import errno
import gc
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from nflkit import train
from nflkit.terminal import log


@contextmanager
def as_script(parser: train.Parser) -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # As Python exits, it would search all of torch's objects for garbage, which takes about a second.
    # That search passes over frozen objects.
    if "RANK" not in os.environ:  # under torchrun, the objects that hold threads must be freed
        atexit.register(gc.freeze)
    with outliving_readers(), train.as_script(parser):
        if os.environ.get("RANK", "0") != "0":  # under torchrun, only the first process has notes
            log.setLevel(logging.ERROR)
        yield
        sys.stdout.flush()


class _Stream:
    """A stream that drops what is written once nobody reads it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.reader_left = False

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
