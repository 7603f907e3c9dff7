"""Data that a Python caller already holds. pandas is recognised by its methods, and never imported."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nflkit.errors import UserError
from nflkit.tables.other_formats import class_names
from nflkit.tables.table import Table

IN_MEMORY = "<data in memory>"  # stands where a file's path would, in messages and in run.json


def path_or_name(value: str | os.PathLike[str]) -> str:
    """A string as it is. A Path is always a path, so it is spelt as no data set's name can be."""
    if isinstance(value, str):
        return value
    return os.path.join(".", value) if os.fspath(value).isalnum() else os.fspath(value)


def is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "columns") or hasattr(data, "column_names")


def as_table(data: Any) -> Table:
    """A DataFrame, an Arrow table, a `datasets.Dataset` or a dict of columns."""
    if isinstance(data, Mapping):
        names = list(data)
    else:  # a DataFrame has an attribute for each of its columns, so its class is asked
        names = list(data.column_names if hasattr(type(data), "column_names") else data.columns)
    if len(set(names)) < len(names):
        raise UserError("two columns have the same name: rename one")
    columns = {str(name): values_of(data[name], f"the column {name!r}") for name in names}
    if len({len(values) for values in columns.values()}) > 1:
        sizes = ", ".join(f"{name!r} has {len(values):,}" for name, values in columns.items())
        raise UserError(f"the columns differ in their number of rows: {sizes}")
    table = Table.of_columns(IN_MEMORY, columns)
    if hasattr(type(data), "features"):
        table.class_names = {name: kind.names for name, kind in data.features.items() if hasattr(kind, "names")}
    elif hasattr(type(data), "schema") and hasattr(data.schema, "metadata"):
        table.class_names = class_names(data.schema)
    return table


def is_texts_and_labels(data: Any) -> bool:
    if not isinstance(data, tuple) or len(data) != 2 or isinstance(data[0], str | Mapping):
        return False
    if all(isinstance(part, tuple) and len(part) == 2 for part in data):
        raise UserError("two tuples of two may be two rows, or texts and labels: give a list of rows, or two lists")
    return True


def is_array(values: Any) -> bool:
    return any(hasattr(values, method) for method in ("to_pylist", "tolist", "to_list"))


def values_of(column: Any, what: str) -> list[Any]:
    """A column's values as Python's own, with None for a missing one."""
    is_scalar = isinstance(column, str | bytes | set) or getattr(column, "ndim", 1) == 0
    if is_table(column) and getattr(column, "shape", ())[1:] == (1,):  # as in frame[["text"]]
        return [values[0] for _, values in as_table(column).typed_rows()]
    if is_scalar or is_table(column) or not isinstance(column, Iterable):
        raise UserError(f"{what} must be a list with a value for each row, not {type(column).__name__}")
    if hasattr(column, "isna"):  # pandas has several missing values
        column = [None if missing else value for value, missing in zip(column, column.isna(), strict=True)]
    elif hasattr(column, "to_pylist"):
        column = column.to_pylist()
    return [plain(value) for value in column]


def plain(value: Any) -> Any:
    """The value in a tensor, an array or a list that holds just one. NumPy's own numbers print well as they are."""
    if hasattr(value, "tolist") and not isinstance(value, np.generic):
        value = value.tolist()
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _text_columns(texts: list[Any]) -> dict[str, list[Any]]:
    if not any(isinstance(text, tuple | list) for text in texts):
        return {"text": texts}
    if not all(map(is_pair, texts)):
        raise UserError("each text must be a string, or else each must be a pair of two")
    return {"text": [first for first, _ in texts], "text_pair": [second for _, second in texts]}


def _of_lists(columns: dict[str, list[Any]]) -> Table:
    table = as_table(columns)
    table.is_of_lists = True
    return table


def as_source(data: Any, labels: Any = None, needs_labels: bool = True) -> str | Table:
    """A path or a data set's name as a string, and anything in memory as a table."""
    if labels is not None:
        texts = values_of(data, "with labels given, the data")
        return _of_lists(_text_columns(texts) | {"label": values_of(labels, "labels")})
    if isinstance(data, str | os.PathLike):
        return path_or_name(data)
    if is_table(data):
        return as_table(data)
    if is_texts_and_labels(data):
        return as_source(*data)
    rows = values_of(data, "the data")
    if rows and all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        return as_source({name: [row.get(name) for row in rows] for name in names})
    if rows and all(isinstance(row, tuple | list) and len(row) in (2, 3) for row in rows):
        return as_source([row[0] if is_pair(row) else row[:2] for row in rows], [row[-1] for row in rows])
    if needs_labels:
        raise UserError("the texts have no labels: give (texts, labels), a dict of columns, a DataFrame or a path")
    return _of_lists({"text": rows})


def as_sources(data: Any, needs_labels: bool = True) -> list[str | Table]:
    """The same for one set of rows, or a list of paths and tables. A list of strings is texts, if none is a file."""

    def is_source(item: Any) -> bool:
        if isinstance(item, Mapping):  # a dict of columns, and not one row
            return not any(isinstance(value, str) for value in item.values())
        if isinstance(item, str):
            return (
                needs_labels or os.path.exists(item) or re.fullmatch(r"[^\s:]+\.(csv|tsv|jsonl?|gz)", item) is not None
            )
        return isinstance(item, os.PathLike) or is_table(item)

    several = isinstance(data, list | tuple) and all(map(is_source, data))
    return [as_source(one, None, needs_labels) for one in (data if several else [data])]
