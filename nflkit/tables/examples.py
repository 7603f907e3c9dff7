"""From a table's rows to examples."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nflkit.data import Example
from nflkit.errors import UserError
from nflkit.settings import Settings
from nflkit.tables.columns import PAIRS, plain_name
from nflkit.tables.labels import LABEL_THEM, LabelColumn, bare, find_label, unlabelled
from nflkit.tables.table import Table
from nflkit.terminal import listed, log
from nflkit.text import clean_text

NO_LABEL = -1  # of a production text
_TITLES = {"title", "subject", "headline", *(name for pair in PAIRS for name in pair)}


class Read(NamedTuple):
    examples: list[Example]
    labels: list[str]
    sides: tuple[str, ...]  # for pairs, the names of their two columns
    class_names: Sequence[str] = ()  # what a ClassLabel column's numbers stand for


def read_examples(
    table: Table, form: Settings, labels: list[str] | None = None, numbered: Sequence[str] = (), optional: bool = False
) -> Read:
    """A file's examples, and its labels unless training has fixed them.

    `numbered` has the training file's class names, as this file may hold their numbers. With `optional`, rows need no
    label.
    """
    path, texts = table.path, table.text_columns(form)
    label_at = _label_column(table, form, labels is not None, optional)
    if label_at is not None and label_at in (*texts.joined, texts.second):
        raise UserError(f"{path}: the text and the label are the same column: check --text-column and --label-column")
    others = _other_columns(table, [*texts.joined, texts.second, label_at])
    rows: list[tuple[Example, str]] = []  # each with its label as written
    no_text = 0
    for number, values in table:
        where, written = f"{path}, row {number}", texts.read(values)
        *first, text = (clean_text(side, where) for side in ([written] if isinstance(written, str) else written))
        columns = {name: values[i].strip() for name, i in others.items()}
        if columns.get("answer") in ("reject", "ignore"):  # as Prodigy exports them
            raise UserError(
                f"{where}: the answer is {columns['answer']!r}, so its label is not a true one:"
                " keep only the rows whose answer is 'accept'"
            )
        label = "" if label_at is None else clean_text(values[label_at], where)
        if text and all(first):
            rows.append((Example(text, NO_LABEL, number, columns, first[0] if first else None), label))
        else:
            no_text += 1

    name = "" if label_at is None else table.columns[label_at]
    spelt = [label if form.labels_are_classes else bare(label) for _, label in rows]
    class_names = table.class_names.get(name, [])
    spelt = _named(spelt, class_names, numbered, labels)
    spellings = LabelColumn(path, name, form.labels_are_classes)
    for (example, _), label in zip(rows, spelt, strict=True):
        if label:
            spellings.add(label, example.number or 0)
    if rows and spellings.rows[spelt[-1]] == 1 and spelt[-1] not in (labels or ()) and not form.labels_are_classes:
        _check_not_totals(table, *rows[-1])
    spellings.drop_missing(known=labels or (), optional=optional)

    no_label = 0 if optional else len(rows) - spellings.rows.total()
    if labels is not None and rows and no_label == len(rows):
        raise unlabelled(path, f"no row has a value for {name!r}")
    if no_text or no_label:
        log.warning(f"{path}: skipped {no_text:,} rows with no text and {no_label:,} with no label")
    if no_label == len(rows):
        raise UserError(f"{path} has no row with both a text and a label: check --text-column and --label-column")
    if labels is None:
        _check_other_columns(table, form, name, [example for example, _ in rows], spelt)
        labels = spellings.classes(class_names)
    index = spellings.among(labels)
    examples = [
        Example(e.text, index.get(label, NO_LABEL), e.number, e.columns, e.first)
        for (e, _), label in zip(rows, spelt, strict=True)
        if optional or label in index
    ]
    sides = () if texts.second is None else (table.columns[texts.joined[0]], table.columns[texts.second])
    return Read(examples, labels, sides, class_names)


def _label_column(table: Table, form: Settings, is_for_testing: bool, optional: bool) -> int | None:
    if optional and not table.candidates("label", form.label_column):
        return None
    try:
        return table.column("label", form.label_column)
    except UserError as error:
        if optional or not is_for_testing:
            raise
        raise UserError(f"{error}; a file with no labels measures nothing, so {LABEL_THEM}") from error


def _other_columns(table: Table, used: Sequence[int | None]) -> dict[str, int]:
    """Their names and indices. Two columns that are both called `site` become `site_1` and `site_2`."""
    plain, others = [plain_name(column) for column in table.columns], {}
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


def _check_not_totals(table: Table, last: Example, label: str) -> None:
    if any(
        re.fullmatch(r"(grand |sub)?totals?:?|sum:?", c.casefold()) for c in (last.text, label, *last.columns.values())
    ):
        raise UserError(f"{table.path}, row {last.number} looks like a row of totals: delete it")


def _check_other_columns(table: Table, form: Settings, label: str, rows: list[Example], spelt: list[str]) -> None:
    """In a training file, another column may be the label that was meant, or a part of the text."""
    values = {name: {row.columns[name] for row in rows[:1000]} - {""} for name in rows[0].columns}
    # `target` is the label in some data sets, and what a text is about in others.
    is_named = not all(re.fullmatch(r"[-\d.,]*|true|false", value.lower()) for value in spelt)
    rivals = [name for name, seen in values.items() if 2 <= len(seen) <= min(10, len(rows) / 2)]
    if plain_name(label) == "target" and is_named and rivals and not form.label_column:
        raise UserError(f"{table.path}: the label may be {listed([label, *rivals])}: choose with --label-column")
    prose = [
        name for name, seen in values.items() if sum(value.count(" ") > 1 for value in seen) > min(len(rows), 1000) / 4
    ]
    if unread := [name for name in values if name in prose or plain_name(name) in _TITLES]:
        log.warning(
            f"{table.path}: the model will not read {listed(unread)}: to join columns into one text, give"
            " --text-column for each; for the second text of a pair, give --pair-column"
        )
