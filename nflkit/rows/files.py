"""From one file's table to its rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nflkit.errors import UserError
from nflkit.rows.row import NO_LABEL, Row
from nflkit.tables.column_choice import Columns, TextColumns, label_column, shows_predictions, text_columns
from nflkit.tables.columns import PAIRS, plain_name
from nflkit.tables.labels import LABEL_THEM, LabelColumn, bare, find_label, unlabelled
from nflkit.tables.reading import Reading
from nflkit.tables.table import Table
from nflkit.terminal import listed, log
from nflkit.text import clean_text

_TITLES = {"title", "subject", "headline", *(name for pair in PAIRS for name in pair)}


@dataclass(frozen=True)
class Task:
    """What the training file fixes for all other files."""

    labels: list[str]
    columns: Columns = Columns(("text",), None, "label")
    class_names: Sequence[str] = ()  # what a ClassLabel column's numbers stand for
    labels_are_classes: bool = False

    @property
    def sides(self) -> tuple[str, ...]:
        """For pairs, the names of their two columns."""
        return (self.columns.text[0], self.columns.pair) if self.columns.pair else ()

    def check_pairs(self, has_pairs: bool, source: str) -> None:
        if self.sides and not has_pairs:
            cure = "give a file with both, whose second is the --pair-column, or in Python a tuple for each pair"
            raise UserError(f"the model takes pairs of texts, but {source} has single ones: {cure}")
        if has_pairs and not self.sides:
            raise UserError(f"the model takes single texts, but {source} has pairs: choose one with --text-column")


class File(NamedTuple):
    table: Table
    texts: TextColumns
    label: int | None  # its column
    rows: list[Row]


def read_training_file(table: Table, reading: Reading, labels: list[str] | None = None) -> tuple[File, Task]:
    """`labels` are those of an earlier run on the same task."""
    texts = text_columns(table, reading)
    label_at = label_column(table, reading)
    assert label_at is not None
    name = table.columns[label_at]
    class_names = table.class_names.get(name, [])
    found = _Labelled(table, texts, label_at, reading.labels_are_classes, labels)
    if labels is None:
        _check_other_columns(table, reading, name, found.rows, found.spelt)
        labels = found.spellings.classes(class_names)
    joined = tuple(table.columns[i] for i in texts.joined)
    pair = None if texts.second is None else table.columns[texts.second]
    others = tuple(column for i, column in enumerate(table.columns) if column and i not in (*texts.indices, label_at))
    task = Task(labels, Columns(joined, pair, name, others), class_names, reading.labels_are_classes)
    return File(table, texts, label_at, found.with_labels(labels)), task


def read_file(table: Table, reading: Reading, task: Task, needs_labels: bool = True) -> File:
    """More rows for the same task."""
    texts = text_columns(table, reading, task.columns)
    task.check_pairs(texts.second is not None, table.name)
    try:
        label_at = label_column(table, reading, task.columns, optional=not needs_labels)
    except UserError as error:
        if not needs_labels:
            raise
        raise UserError(f"{error}; a file with no labels measures nothing, so {LABEL_THEM}") from error
    as_written = task.labels_are_classes or reading.labels_are_classes
    found = _Labelled(table, texts, label_at, as_written, task.labels, task.class_names, not needs_labels)
    if label_at is None:
        _name_unused_labels(table, found.rows, task)
    return File(table, texts, label_at, found.with_labels(task.labels))


class _Labelled:
    """A table's rows that have a text, with each one's label as it is spelt."""

    def __init__(
        self,
        table: Table,
        texts: TextColumns,
        label_at: int | None,
        as_written: bool,
        labels: list[str] | None,
        numbered: Sequence[str] = (),
        optional: bool = False,
    ) -> None:
        """`numbered` has the training file's class names, as this file may hold their numbers."""
        if label_at in texts.indices:
            raise UserError(f"{table.name}: the text and the label are the same column: check the flags that name them")
        name = "" if label_at is None else table.columns[label_at]
        self.optional = optional
        self.rows, written, no_text = _rows_with_text(table, texts, label_at)
        if no_text and not self.rows:
            names = listed([table.columns[i] for i in texts.indices])
            raise UserError(
                f"{table.name}: the texts in {names} are empty: check {table.flag('--text-column', 'NAME')}"
            )
        plain = {label: label if as_written else bare(label) for label in set(written)}
        self.spelt = _named([plain[label] for label in written], table.class_names.get(name, []), numbered, labels)
        self.spellings = LabelColumn(table.name, name, as_written)
        for row, label in zip(self.rows, self.spelt, strict=True):
            if label:
                self.spellings.add(label, row.number or 0)
        is_last_unique = self.rows and self.spellings.rows[self.spelt[-1]] == 1 and self.spelt[-1] not in (labels or ())
        if is_last_unique and not as_written:
            _check_not_totals(self.rows[-1], written[-1])
        if gaps := self.spellings.drop_missing(labels or (), optional):
            log.warning(f"{table.name}: {listed(sorted(gaps))} is taken for no label, in {gaps.total():,} rows")

        no_label = 0 if optional else len(self.rows) - self.spellings.rows.total()
        if labels is not None and self.rows and no_label == len(self.rows):
            raise unlabelled(table.name, f"no row has a value for {name!r}")
        if no_text or no_label:
            log.warning(f"{table.name}: skipped {no_text:,} rows with no text and {no_label:,} with no label")
        if no_label == len(self.rows):
            raise UserError(f"{table.name} has no row with both a text and a label: check the flags that name them")

    def with_labels(self, labels: list[str]) -> list[Row]:
        index = self.spellings.among(labels)
        return [
            replace(row, label=index[label]) if label in index else row
            for row, label in zip(self.rows, self.spelt, strict=True)
            if self.optional or label in index
        ]


def _rows_with_text(table: Table, texts: TextColumns, label_at: int | None) -> tuple[list[Row], list[str], int]:
    """Those rows, their labels as they are written, and the number of the other rows."""
    others = _other_columns(table, [*texts.indices, label_at])
    verdicts = _verdict_columns(table, others, label_at)
    rows, written, no_text = [], [], 0
    for number, values in table:
        where = f"{table.name}, row {number}"
        typed = texts.read(values)
        *first, text = (clean_text(side, where) for side in ([typed] if isinstance(typed, str) else typed))
        columns = {name: values[i].strip() for name, i in others.items()}
        for name in verdicts:
            marks = set(re.findall(r"\w+", columns[name])) - {"submitted"}  # Argilla has one for each annotator
            if marks and marks <= {"reject", "ignore", "discarded", "draft"}:
                raise UserError(
                    f"{where}: the {name} is {columns[name]!r}, so its label is not a true one:"
                    " keep only the rows whose label was accepted"
                )
        if text and all(first):
            rows.append(Row(text, NO_LABEL, number, columns, first[0] if first else None, table.name))
            written.append("" if label_at is None else clean_text(values[label_at], where))
        else:
            no_text += 1
    return rows, written, no_text


def _verdict_columns(table: Table, others: dict[str, int], label_at: int | None) -> list[str]:
    """Where a labelling tool says whether a label stands: Prodigy's `answer`, or Argilla's `LABEL.status`."""
    if label_at is None:
        return []
    answers = {values[others["answer"]] for _, values in table.head} if "answer" in others else {None}
    is_prodigy = answers <= {"accept", "reject", "ignore"}
    return [name for name in others if name == f"{table.columns[label_at]}.status" or (name == "answer" and is_prodigy)]


def _other_columns(table: Table, used: Sequence[int | None]) -> dict[str, int]:
    """Their names and indices. Two columns that are both called `site` become `site_1` and `site_2`."""
    plain = [plain_name(column) for column in table.columns]
    others = {}
    for i, column in enumerate(table.columns):
        if column and i not in used:
            others[column if plain.count(plain[i]) == 1 else f"{column}_{plain[: i + 1].count(plain[i])}"] = i
    return others


def _named(spelt: list[str], own: Sequence[str], numbered: Sequence[str], labels: list[str] | None) -> list[str]:
    """A ClassLabel column holds each name's number, and -1 for no label. In any other column, a name wins."""
    if not own and all(find_label(label, numbered) is not None for label in set(spelt) - {""}):
        return spelt
    names = {str(number): name for number, name in enumerate(own or numbered)}
    if labels is not None and all(find_label(name, labels) is None for name in names.values()):
        names = {number: number for number in names}  # the training file had only the numbers
    return [(names | {"-1": ""}).get(label, label) for label in spelt] if names else spelt


def _check_not_totals(last: Row, label: str) -> None:
    cells = (last.text, label, *last.columns.values())
    if any(re.fullmatch(r"(grand |sub)?totals?:?|sum:?", cell.casefold()) for cell in cells):
        raise UserError(f"{last.source}, row {last.number} looks like a row of totals: delete it")


def _name_unused_labels(table: Table, rows: Sequence[Row], task: Task) -> None:
    """A file with no label column may have its labels under another name."""
    predictions = {table.columns[i] for i in shows_predictions(table)}
    for name in rows[0].columns:
        values = {row.columns[name] for row in rows} - {""}
        if not values or name in predictions or any(find_label(value, task.labels) is None for value in values):
            continue
        if task.columns.has_beside(name):
            log.info(f"{table.name} has no labels: training learnt {task.columns.label!r}, and not {name!r}")
        else:
            cure = f"if it has the true labels, add {table.flag('--label-column', name)}"
            log.warning(f"{table.name}: the column {name!r} is not used: {cure}")


def _check_other_columns(table: Table, reading: Reading, label: str, rows: list[Row], spelt: list[str]) -> None:
    """In a training file, another column may be the label that was meant, or a part of the text."""
    values = {name: {row.columns[name] for row in rows[:1000]} - {""} for name in rows[0].columns}
    # `target` is the label in some data sets, and what a text is about in others.
    is_named = not all(re.fullmatch(r"[-\d.,]*|true|false", value.lower()) for value in set(spelt))
    rivals = [name for name, seen in values.items() if 2 <= len(seen) <= min(10, len(rows) / 2)]
    if plain_name(label) == "target" and is_named and rivals and not reading.label_column:
        raise UserError(f"{table.name}: the label may be {listed([label, *rivals])}: choose with --label-column")

    def is_prose(name: str) -> bool:
        return sum(value.count(" ") > 1 for value in values[name]) > min(len(rows), 1000) / 4

    if unread := [name for name in values if is_prose(name) or plain_name(name) in _TITLES]:
        log.warning(
            f"{table.name}: the model will not read {listed(unread)}: to join columns into one text, give"
            " --text-column for each; for the second text of a pair, give --pair-column"
        )
