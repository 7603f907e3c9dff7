"""A sheet of random production rows for a person to label. Once it is filled in, it goes back into --production."""

import csv
from pathlib import Path

from nflkit import data
from nflkit.errors import UserError
from nflkit.files import atomic
from nflkit.rows.dataset import Dataset
from nflkit.rows.files import File
from nflkit.rows.production import one_of_each
from nflkit.rows.relation import TEXT
from nflkit.rows.row import NO_LABEL, Row
from nflkit.tables.column_choice import Columns, shows_predictions
from nflkit.tables.columns import PAIRS, USUAL, distinct_names, plain_name
from nflkit.tables.prediction_files import as_cell
from nflkit.terminal import listed, log


def check_target(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise UserError(f"--to-label {path}: give a name that ends in .csv")
    if path.exists() or path.is_symlink():
        raise UserError(f"--to-label {path} exists, and may hold labels: choose another name")


def draw(dataset: Dataset, count: int, seed: int) -> list[Row]:
    """No two rows are copies of each other, and none is a copy of a row that has a label or was learnt."""
    known = dataset.learnt_before.plus([*dataset.train, *dataset.validation, *dataset.test]).keys
    fresh = [
        row for row in one_of_each(dataset.production) if row.label == NO_LABEL and (TEXT, row.copy_of) not in known
    ]
    if not fresh:
        raise UserError("--to-label finds no production text that lacks a label: give more texts")
    if len(fresh) < count:
        log.warning(f"only {len(fresh):,} different production texts lack a label, so the sheet has them all")
    return data.shuffled(fresh, seed, "sheet")[:count]


def write(path: Path, dataset: Dataset, rows: list[Row]) -> None:
    """The rows keep their file's columns, but for any predictions, which would sway the person who labels them."""
    trained = dataset.task.columns
    label_name = trained.label if trained.label and not trained.label.isdigit() else "label"
    cells_of: dict[tuple[str, int | None], dict[str, str]] = {(row.source, row.number): {} for row in rows}
    for file in dataset.production_files:
        names = _names(file, trained, label_name)
        for number, values in file.table:
            if (file.table.name, number) in cells_of:
                cells_of[file.table.name, number] = {name: values[i] for i, name in names.items()}
    header = [*dict.fromkeys(name for cells in cells_of.values() for name in cells), label_name]
    check_target(path)
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as sheet:  # Excel needs the mark
        writer = csv.writer(sheet)
        writer.writerow(map(as_cell, header))
        writer.writerows([_guarded(cells.get(name, "")) for name in header] for cells in cells_of.values())
    log.info(f"wrote {len(rows):,} rows to {path}: under {label_name!r}, give each one of {listed(dataset.labels)}")


def _guarded(value: str) -> str:
    """A spreadsheet keeps 15 digits of a number, so it would round all long ids to a few."""
    return "'" + value if len(value) > 15 and value.isdigit() else as_cell(value)


def _names(file: File, trained: Columns, label_name: str) -> dict[int, str]:
    """The sheet's name for each column that it keeps. The texts get names by which they are found without a flag."""
    left_out = {*shows_predictions(file.table), *file.table.find(label_name), file.label} - set(file.texts.indices)
    names = {i: name for i, name in enumerate(distinct_names(file.table.columns)) if i not in left_out}
    wanted = [*trained.text, *([trained.pair] if trained.pair else [])]
    if any(name.isdigit() for name in wanted) or len(wanted) != len(file.texts.indices):
        wanted = ["text"] if trained.pair is None else ["text", "text_pair"]
    own = [plain_name(names[i]) for i in file.texts.indices]
    is_usual = tuple(own) in PAIRS or (len(own) == 1 and own[0] in USUAL["text"] and not trained.has_beside(own[0]))
    if not is_usual and len(wanted) == len(own):
        names = {i: f"{name}_2" if plain_name(name) in map(plain_name, wanted) else name for i, name in names.items()}
        names |= dict(zip(file.texts.indices, wanted, strict=True))
    return names
