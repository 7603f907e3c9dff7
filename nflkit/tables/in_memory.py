"""Data that a Python caller already holds. pandas is recognised by its methods, and never imported."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from nflkit.errors import UserError
from nflkit.tables.table import Table

IN_MEMORY = "<data in memory>"  # stands where a file's path would, in messages and in run.json


def is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "columns")


def as_table(data: Any) -> Table:
    """A DataFrame, or a dict of columns."""
    names = list(data) if isinstance(data, Mapping) else list(data.columns)
    if len(set(names)) < len(names):
        raise UserError("two columns have the same name: rename one")
    columns = {str(name): _values(data[name], f"the column {name!r}") for name in names}
    if len({len(values) for values in columns.values()}) > 1:
        sizes = ", ".join(f"{name!r} has {len(values):,}" for name, values in columns.items())
        raise UserError(f"the columns differ in their number of rows: {sizes}")
    return Table.of_columns(IN_MEMORY, columns)


def _values(column: Any, what: str) -> list[Any]:
    if isinstance(column, str | bytes | set) or is_table(column) or not isinstance(column, Iterable):
        raise UserError(f"{what} must be a list with a value for each row, not {type(column).__name__}")
    if hasattr(column, "isna"):  # pandas has several missing values
        return [None if missing else value for value, missing in zip(column, column.isna(), strict=True)]
    return list(column)


def as_source(data: Any, labels: Any = None) -> Any:
    """A path or a data set's name as a string, anything in memory as a Table, and None as None."""
    if labels is not None:
        return as_table({"text": _values(data, "with labels given, the data"), "label": _values(labels, "labels")})
    if data is None:
        return None
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    if is_table(data):
        return as_table(data)
    rows = _values(data, "the data")
    if rows and all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        return as_table({name: [row.get(name) for row in rows] for name in names})
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str):
        return as_source(*data)
    if rows and all(isinstance(row, tuple | list) and len(row) == 2 for row in rows):
        return as_source([text for text, _ in rows], [label for _, label in rows])
    raise UserError("the texts have no labels: give (texts, labels), a dict of columns, a DataFrame or a path")
