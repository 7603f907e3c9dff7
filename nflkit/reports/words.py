"""Numbers and names as every report writes them."""

from collections.abc import Sequence

from nflkit.intervals import Interval
from nflkit.storage.metrics import Group
from nflkit.terminal import shortened

_MOST_NAMES = 5


def percent(share: float | None) -> str:
    """For a column of a table."""
    return "     -" if share is None else f"{share:6.1%}"


def span(interval: Interval) -> str:
    """In points. A narrow interval needs more digits."""
    low, high = interval
    digits = 0 if high - low >= 0.03 else 1 if high - low >= 0.003 else 2
    if round(100 * low) == 0 and low < 0 or round(100 * high) == 0 and high > 0:  # its side of 0 matters
        digits = max(digits, 1)
    return f"{100 * low:z.{digits}f} to {100 * high:z.{digits}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def quoted(text: str) -> str:
    return f'"{shortened(text)}"'


def either(names: Sequence[str], conjunction: str = "and") -> str:
    if len(names) > _MOST_NAMES:
        names = [*names[:_MOST_NAMES], counted(len(names) - _MOST_NAMES, "other")]
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def labels_named(labels: Sequence[str], conjunction: str = "and") -> str:
    return either([quoted(label) for label in labels], conjunction)


def capitalised(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def group_name(group: Group) -> str:
    if group.word is None:
        return shortened(group.label or "")
    return f"with {shortened(group.word)}, {group.label or 'under a label that is unusual for it'}"
