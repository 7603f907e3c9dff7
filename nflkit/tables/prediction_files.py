"""Writing predictions, to a terminal or beside the user's own columns in a file."""

import csv
import json
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from nflkit.errors import UserError
from nflkit.files import atomic
from nflkit.tables.columns import distinct_names
from nflkit.tables.earlier_predictions import check_holds_predictions, check_nothing_is_lost
from nflkit.tables.table import cell
from nflkit.train import printable

Predicted = Iterable[tuple[list[Any], dict[str, Any]]]  # each row's own values, and its result
# Such as -5, -1,234.50, -1.234,50, -1e-3, -5% and -$5
_NUMBER = re.compile(r"[+-][$€£¥]?[.,]?\d[\d.,'\xa0\u202f]*([eE][+-]?\d+)?\s?[%$€£¥]?")


def as_cell(value: Any) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    text = cell(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text.strip())
    return "'" + text if is_formula else text


def as_typed(text: str) -> str:
    """The text that `as_cell` was given. A spreadsheet saves a CSV file's apostrophes with it."""
    return text[1:] if text.startswith("'") and as_cell(text[1:]) == text else text


def _as_json(value: Any) -> Any:
    """The value with its own type if JSON has that, and else as text. JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return cell(value) or None
    return value if value is None or isinstance(value, int | float) else cell(value)


def write_predictions(file: TextIO, form: str, columns: list[str], rows: Predicted, labels: list[str]) -> None:
    if form == ".jsonl":
        names = distinct_names(columns)
        for values, result in rows:
            file.write(json.dumps(result | {"columns": dict(zip(names, _as_json(values), strict=True))}) + "\n")
    elif form == ".json":
        file.write("[")
        file.writelines(f"{',' * (i > 0)}\n  {json.dumps(result)}" for i, (_, result) in enumerate(rows))
        file.write("\n]\n")
    elif form == "lines":
        for _, r in rows:
            label = f"{r['label']}  {r['probabilities'][r['label']]:.3f}" if r["label"] else "(no text)"
            print(printable(f"{label}  {r['text']}  {r.get('text_pair', '')}".rstrip()), file=file)
    else:
        added = ["predicted_label", *(f"probability_{label}" for label in labels)]
        while not set(added).isdisjoint(columns):  # the file has been through here before
            added = [f"new_{name}" for name in added]
        writer = csv.writer(file, delimiter="\t" if form == ".tsv" else ",")
        writer.writerow(map(as_cell, columns + added))
        for values, r in rows:
            probabilities = [f"{p:.6f}" for p in r["probabilities"].values()] or [""] * len(labels)
            writer.writerow([*map(as_cell, [*values, r["label"] or ""]), *probabilities])


def save_predictions(
    out: Path, form: str, columns: list[str], rows: Predicted, labels: list[str], threshold: tuple[str, float] | None
) -> None:
    encoding = "utf-8-sig" if form in (".csv", ".tsv") else "utf-8"  # Excel needs the mark
    with atomic(out.resolve()) as path:
        with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            write_predictions(file, form, columns, rows, labels)
        if out.exists():
            check_nothing_is_lost(out, path, labels, threshold)


def output_form(out: Path, as_json: bool, source: str | None) -> str:
    """The format to write, once it is sure that nothing but earlier predictions would be replaced."""
    form = out.suffix.lower()
    if as_json and form not in (".csv", ".tsv"):
        form = ".json"
    elif as_json or form not in (".csv", ".tsv", ".json", ".jsonl"):
        raise UserError(
            f"--out {out}: give a name that ends in {'.json' if as_json else '.csv, .tsv, .json or .jsonl'}"
        )
    if out.exists():
        if not out.is_file() or (source and os.path.exists(source) and out.samefile(source)):
            raise UserError(f"--out would replace {out}, which is --data or no ordinary file: choose another name")
        check_holds_predictions(out)
    return form
