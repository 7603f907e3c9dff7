"""The parts of a report, and how a terminal shows them. pages.py shows the same parts in HTML."""

from collections.abc import Sequence
from typing import NamedTuple

from nflkit.train import printable, table


class Heading(NamedTuple):
    text: str


class Text(NamedTuple):
    sentences: Sequence[str]
    is_note: bool = False  # such as what a table's columns mean


class Command(NamedTuple):
    advice: str
    command: str  # empty if it cannot be typed


class Table(NamedTuple):
    rows: Sequence[Sequence[object]]
    has_header: bool = True


class Excerpt(NamedTuple):
    """A row of the user's."""

    name: str
    pieces: Sequence[tuple[str, bool]]  # of its text, each with whether it is marked


class Line(NamedTuple):
    """An accuracy in a chart."""

    system: str
    mean: float
    interval: tuple[float, float]
    by_seed: Sequence[float]


class Chart(NamedTuple):
    """Only a page shows it."""

    groups: Sequence[tuple[str, Sequence[Line]]]


class Details(NamedTuple):
    """On a page it folds away."""

    title: str
    blocks: Sequence["Block"]
    is_open: bool = False
    badge: str = ""  # a verdict


Block = Heading | Text | Command | Table | Excerpt | Chart | Details


def in_terminal(blocks: Sequence[Block]) -> str:
    return "\n\n".join(text for block in blocks if (text := _as_text(block)))


def _as_text(block: Block) -> str:
    match block:
        case Heading(text):
            return printable(text)
        case Text(sentences):
            return "\n".join(map(printable, sentences))
        case Command(advice, command):
            return f"{printable(advice)}\n  {command}" if command else ""
        case Table(rows):
            return table(rows)
        case Excerpt(name, pieces):
            return printable(f"{name}: {''.join(piece for piece, _ in pieces)}")
        case Details(title, blocks, _, badge):
            lines = [line for one in blocks for line in _as_text(one).splitlines()]
            return "\n  ".join([printable(f"{title}: {badge}" if badge else title), *lines])
    return ""
