"""How to read a command's files."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

Names = str | tuple[str, ...] | None  # a flag that is usually given once
FOR_ONE_FILE = ("text_column", "pair_column", "label_column", "encoding")


def each(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


@dataclass(frozen=True)
class Reading:
    """A plain value is for the command's main file. One that is written FILE=VALUE is for that file alone."""

    text_column: Names = None
    pair_column: Names = None
    label_column: Names = None
    encoding: Names = None
    no_header: bool = False
    labels_are_classes: bool = False

    def of_file(self, name: str, all_names: Collection[str], is_main: bool) -> "Reading":
        """The values for one file. `all_names` has all files of the command, since a column's name may hold = too."""
        values = {}
        for flag in FOR_ONE_FILE:
            own, plain = [], []
            for value in each(getattr(self, flag)):
                prefixes = {other: prefix for other in all_names if (prefix := _prefix(value, other))}
                if name in prefixes:
                    own.append(value.removeprefix(prefixes[name]))
                elif not prefixes and is_main:
                    plain.append(value)
            values[flag] = tuple(own or plain)
        return replace(self, **values)  # type: ignore[arg-type]

    def without_repeated_label(self, trained_label: str | None) -> "Reading":
        """A plain flag that only repeats training's label column does not vouch for a log of predictions."""
        return replace(self, label_column=tuple(name for name in each(self.label_column) if name != trained_label))


def last(names: Names) -> str | None:
    """The value of a flag of which only the last counts."""
    return each(names)[-1] if names else None


def _prefix(value: str, file: str) -> str | None:
    """The start of the value that names the file, by its path or by its name alone."""
    for end in (i for i, character in enumerate(value) if character == "=" and i):
        if value[:end] == Path(file).name or Path(value[:end]).absolute() == Path(file).absolute():
            return value[: end + 1]
    return None
