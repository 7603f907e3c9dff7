"""Writing predictions, to a terminal or beside the user's own columns in a file."""

import csv
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from nflkit.errors import UserError
from nflkit.terminal import printable


def _as_text(value: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    number = re.fullmatch(r"\s*[+-]?\d*[.,]?\d+([eE][+-]?\d+)?\s*", value)
    return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) and not number else value


def write_predictions(
    file: TextIO, form: str, columns: list[str], rows: Iterable[tuple[list[str], dict[str, Any]]], labels: list[str]
) -> None:
    """Each row is the user's values and their result."""
    if form == ".jsonl":
        file.writelines(json.dumps(r | {"columns": dict(zip(columns, v, strict=True))}) + "\n" for v, r in rows)
    elif form == ".json":
        file.write("[")
        file.writelines(f"{',' * (i > 0)}\n  {json.dumps(result)}" for i, (_, result) in enumerate(rows))
        file.write("\n]\n")
    elif form == "lines":
        for _, r in rows:
            label = f"{r['label']}  {r['probabilities'][r['label']]:.3f}" if r["label"] else "(no text)"
            print(printable(f"{label}  {r['text']}"), file=file)
    else:
        added = ["predicted_label", *(f"probability_{label}" for label in labels)]
        while not set(added).isdisjoint(columns):  # the file has been through here before
            added = [f"new_{name}" for name in added]
        writer = csv.writer(file, delimiter="\t" if form == ".tsv" else ",")
        writer.writerow(map(_as_text, columns + added))
        for values, r in rows:
            probabilities = [f"{p:.6f}" for p in r["probabilities"].values()] or [""] * len(labels)
            writer.writerow([*map(_as_text, [*values, r["label"] or ""]), *probabilities])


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
        with out.open("rb") as file:
            first = file.readline() + file.readline()
        if first.strip(b"[]\r\n") and b"predicted_label" not in first and b'"probabilities"' not in first:
            raise UserError(f"--out would replace {out}, which holds no predictions: delete it, or choose another name")
    return form
