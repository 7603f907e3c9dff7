"""A column that marks each row for training, validation or testing."""

import re
from collections.abc import Sequence

from nflkit.errors import UserError
from nflkit.rows.row import Row, column_values
from nflkit.tables.columns import plain_name
from nflkit.terminal import log

_MARKS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "hold-out", "hold_out", "heldout", "held-out", "held_out"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),  # validation if there are test rows too, and else test
}
_YES, _NO = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f")


def by_mark(rows: Sequence[Row], given: str | None) -> dict[str, list[Row]] | None:
    """The "train", "validation" and "test" rows of one file, or None if no column marks them."""
    if given == "none" or not rows:
        return None
    for name in [given] if given else rows[0].columns:
        values = [value or "" for value in column_values(rows, name, must_exist=True)]
        meanings = _meanings(plain_name(name), values)
        marks = [meanings.get(value) for value in values]
        is_named = re.search(r"(^|_)(split|partition)($|_)", plain_name(name)) or meanings is not _MARKS
        is_marked = len(set(marks) - {None}) > 1 or 2 * marks.count("train") > len(marks)
        if not given and not (len(set(values)) > 1 and (is_named or is_marked)):
            continue
        if None in marks:
            row = marks.index(None)
            raise UserError(
                f"{rows[row].source}, row {rows[row].number}: the column {name!r} has {values[row][:40]!r}:"
                " mark each row train, validation or test, or give --split-column none"
            )
        of_eval = "validation" if "test" in marks else "test"
        found: dict[str, list[Row]] = {"train": [], "validation": [], "test": []}
        for one, mark in zip(rows, marks, strict=True):
            found[of_eval if mark == "eval" else str(mark)].append(one)
        counts = ", ".join(f"{len(some):,} {mark}" for mark, some in found.items() if some)
        log.info(f"{rows[0].source}: the column {name!r} marks {counts} rows")
        return found
    return None


def _meanings(column: str, values: Sequence[str]) -> dict[str, str]:
    """What each value means. A column such as `is_train` or `holdout` says yes or no to the mark in its name."""
    name = re.sub("^(is|in)_?|_?(set|row)$", "", column)
    if name not in _MARKS or name == "valid" or not set(values) <= {*_YES, *_NO, ""}:  # `is_valid` may be of quality
        return _MARKS
    return dict.fromkeys(_YES, _MARKS[name]) | dict.fromkeys(_NO, "test" if _MARKS[name] == "train" else "train")
