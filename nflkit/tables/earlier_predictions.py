"""Whether a file may be replaced by predictions: only if it holds earlier ones, and nothing that a person typed in."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nflkit.errors import UserError
from nflkit.tables.columns import USUAL, plain_name
from nflkit.tables.labels import label_key
from nflkit.tables.reading import Reading
from nflkit.tables.table import Table, cell, open_table


class _Row(NamedTuple):
    own: dict[str, str]  # the user's columns that have a value
    predicted: str
    probabilities: dict[str, float]


def _refusal(out: Path, what: str) -> UserError:
    return UserError(f"--out would replace {out}, which {what}: delete it, or choose another name")


def _is_empty(path: Path) -> bool:
    return path.stat().st_size < 10 and not path.read_bytes().strip(b"[] \r\n")


def _prefix(table: Table) -> str | None:
    """What the names of our latest columns start with, in a CSV file that has any."""
    found = [match[1] for column in table.columns if (match := re.fullmatch("((?:new_)*)predicted_label", column))]
    return max(found, key=len, default=None)


def _open(path: Path) -> Table:
    return open_table(str(path), Reading())


def check_holds_predictions(out: Path) -> None:
    if _is_empty(out):
        return
    try:
        table = _open(out)
    except UserError as error:
        raise _refusal(out, "holds no predictions") from error
    if _prefix(table) is None and not {"text", "label", "probabilities"} <= set(table.columns):
        raise _refusal(out, "holds no predictions")


def _rows(path: Path) -> Iterator[_Row]:
    if _is_empty(path):
        return
    table = _open(path)
    prefix = _prefix(table)
    for _, values in table:
        own = dict(zip(table.columns, values, strict=True))
        if prefix is None:
            predicted = own.pop("label")
            probabilities = json.loads(own.pop("probabilities"))
            own |= {name: cell(value) for name, value in json.loads(own.pop("columns", "") or "{}").items()}
        else:
            predicted = own.pop(f"{prefix}predicted_label")
            start = f"{prefix}probability_"
            written = {name.removeprefix(start): own.pop(name) for name in list(own) if name.startswith(start)}
            probabilities = {label: float(value.replace(",", ".")) for label, value in written.items() if value}
        yield _Row({name: value for name, value in own.items() if value.strip()}, predicted, probabilities)


def check_nothing_is_lost(old: Path, new: Path, labels: Sequence[str], threshold: tuple[str, float] | None) -> None:
    """Refuse if the old file has a label or a column that the new one lacks, or a prediction that was corrected.

    `threshold` is that of this command, as a label and a probability.
    """
    label_keys = set(map(label_key, labels))
    labelled = set()  # the hashes of the rows that have a label of their own
    filled_columns: set[str] = set()
    are_likeliest = follow_threshold = True
    try:
        for row in _rows(old):
            filled_columns |= row.own.keys()
            if any(
                plain_name(name) in USUAL["label"] or label_key(v[:200]) in label_keys for name, v in row.own.items()
            ):
                labelled.add(hash(frozenset(row.own.items())))
            are_likeliest &= _was_decided(row, None)
            follow_threshold &= _was_decided(row, threshold)
    except (UserError, ValueError, AttributeError) as error:
        raise _refusal(old, "has been edited") from error
    if not are_likeliest and not follow_threshold:
        raise _refusal(old, "has labels that were typed over its predictions, or that another --threshold gave")
    for row in _rows(new):
        labelled.discard(hash(frozenset(row.own.items())))
        filled_columns -= row.own.keys()
    if labelled:
        raise _refusal(old, f"has {len(labelled):,} labelled rows that the new file lacks")
    if filled_columns:
        raise _refusal(old, f"has values under {min(filled_columns)!r} that the new file lacks")


def _was_decided(row: _Row, threshold: tuple[str, float] | None) -> bool:
    """Whether the row's label is the one that its probabilities give: the likeliest, or the threshold's."""
    by_cell = {name.lstrip("'"): p for name, p in row.probabilities.items()}
    label = row.predicted.lstrip("'")
    if label not in by_cell:
        return not label and not by_cell  # only an empty text has neither
    if threshold is None or (favoured := threshold[0].lstrip("'")) not in by_cell:
        return by_cell[label] == max(by_cell.values())
    excess = by_cell[favoured] - threshold[1]
    return abs(excess) < 1e-6 or (excess > 0) == (label == favoured)  # a CSV file has six decimals
