"""Which columns hold the text and the label. The training file decides that, and other files follow its choice."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from nflkit.errors import UserError
from nflkit.tables.columns import PAIRS, USUAL, plain_name, text_names
from nflkit.tables.labels import label_key
from nflkit.tables.reading import Reading, each, last
from nflkit.tables.table import Table, cell
from nflkit.terminal import listed, log

_OUR_PREDICTION = re.compile("(new_)*predicted_label")
_OURS = re.compile("(new_)*(predicted_label|probability_.*)", re.DOTALL)
_PREDICTION = re.compile(r"(\b|_)(pred|preds|predict\w*|suggest\w*|model_(label|output))(\b|_)")
_CONFIDENCE = re.compile(r"(\b|_)(conf(idence)?|prob[as\d]?|probabilit\w+|certainty|likelihood|softmax|logits?)(\b|_)")
_SCORE = re.compile(r"(\b|_)scores?(\b|_)|^p_")


@dataclass(frozen=True)
class Columns:
    """The names of the training file's columns, by what they hold."""

    text: tuple[str, ...] = ()  # these are joined into one text
    pair: str | None = None
    label: str | None = None
    others: tuple[str, ...] = ()

    def has_beside(self, name: str) -> bool:
        return plain_name(name) in map(plain_name, self.others)


class TextColumns(NamedTuple):
    joined: list[int]  # these make one text
    second: int | None  # of a pair

    def read(self, values: Sequence[Any]) -> str | tuple[str, str]:
        parts = [cell(values[i]) for i in self.joined]
        text = parts[0] if len(parts) == 1 else ": ".join(filter(None, map(str.strip, parts)))
        return text if self.second is None else (text, cell(values[self.second]))

    @property
    def indices(self) -> list[int]:
        return self.joined if self.second is None else [*self.joined, self.second]


def text_columns(table: Table, reading: Reading, trained: Columns | None = None) -> TextColumns:
    """Those that the flags name for this file, else those that training used, else those of the usual names."""
    given, second = each(reading.text_column), last(reading.pair_column)
    usual_pair = next((pair for pair in PAIRS if all(map(table.find, pair))), None)
    follows = trained is not None and not given and not second
    if trained and follows and not table.is_of_lists:
        names = (*trained.text, *each(trained.pair))
        is_new_pair = (
            usual_pair and not trained.pair and not all(n in names or trained.has_beside(n) for n in usual_pair)
        )
        if trained.text and all(map(table.find, names)) and not is_new_pair:
            given, second = trained.text, trained.pair or "none"
    if usual_pair and not given and second != "none":
        second = second or usual_pair[1]
        given = tuple(name for name in usual_pair if table.find(name) != table.find(second))[:1]
    if not given and len(table.columns) == 1 and (trained or table.is_numbered):
        if not table.is_numbered and not _is_a_name(table.columns[0]):
            raise UserError(f"{table.name}: its first row seems to be a text: put the header text above it")
        given = (table.columns[0],)

    joined = [_column(table, "text", name, trained) for name in given or [None]]
    found = TextColumns(joined, None if second in (None, "none") else _column(table, "pair", second, trained))
    if found.second in joined:
        raise UserError(f"{table.name}: both texts of a pair are the same column: check --text-column")
    if trained and follows:
        _say_if_other(table, "text", found.indices, (*trained.text, *each(trained.pair)))
    return found


def label_column(table: Table, reading: Reading, trained: Columns | None = None, optional: bool = False) -> int | None:
    """The column of true labels. With `optional`, a file that has none gives None."""
    named = last(reading.label_column)
    name = named
    if not named and trained and trained.label and table.find(trained.label) and not table.is_of_lists:
        name = trained.label
    if optional and not named and not _candidates(table, "label", name, trained):
        return None
    found = _column(table, "label", name, trained)

    column = table.columns[found]
    is_our_json = table.columns[found : found + 2] == ["label", "probabilities"] and not table.is_grid
    if is_our_json or _OUR_PREDICTION.fullmatch(column):
        doubt = f"{table.name}: the column {column!r} holds predictions"
        cure = "put the true labels in a column of their own"
    elif not named and (sign := _sign_of_predictions(table, found)):
        doubt = f"{table.name}: the column {column!r} stands beside {sign!r}, so it may hold a model's predictions"
        cure = f"if they are true labels, add {_flag(table, 'label', column)}"
    else:
        if trained and not named:
            _say_if_other(table, "label", [found], each(trained.label))
            if not trained.label and len(table.columns) > 2:  # a classifier from elsewhere does not name its column
                log.warning(f"{table.name}: the label is read from {column!r}: for another, give --label-column")
        return found
    if not optional:
        raise UserError(f"{doubt}: {cure}")
    log.warning(f"{doubt}, and is not used: {cure}")
    return None


def shows_predictions(table: Table) -> set[int]:
    """The columns that hold a model's labels, or its confidence in them."""
    names = [plain_name(column) for column in table.columns]
    found = {i for i, name in enumerate(names) if _PREDICTION.search(name) or _is_confidence(table, i)}
    if {"label", "probabilities"} <= set(names):  # our JSON, whose `columns` may hold a service's predictions
        found.update(table.find("columns"))
    return found | {i for i, name in enumerate(names) if name in USUAL["label"] and _sign_of_predictions(table, i)}


def _sign_of_predictions(table: Table, label: int) -> str | None:
    """A column of confidences that can only be the label's. Beside a column of predictions, it is theirs."""
    others = [i for i in range(len(table.columns)) if i != label]
    if any(map(_OUR_PREDICTION.fullmatch, table.columns)):  # what predict.py added says nothing of the other columns
        others = [i for i in others if not _OURS.fullmatch(table.columns[i])]
    confidences = [i for i in others if _is_confidence(table, i)]
    labels = _first_values(table, label)
    for i in others:
        is_named_so = i not in confidences and _PREDICTION.search(plain_name(table.columns[i]))
        if is_named_so and (not labels or labels & _first_values(table, i)):  # unlike a suggested reply
            return None
    return table.columns[confidences[0]] if confidences else None


def _first_values(table: Table, column: int) -> set[str]:
    return {label_key(cell(row[column])[:200]) for _, row in table.head} - {""}


def _is_confidence(table: Table, column: int) -> bool:
    """A `score` may also be a review's stars, so it counts only if its values are fractions or percentages."""
    name = plain_name(re.sub("(?<=[a-z])(?=[A-Z])", "_", table.columns[column]))
    if not _SCORE.search(name) or _CONFIDENCE.search(name):
        return bool(_CONFIDENCE.search(name))
    values = [value for _, row in table.head if (value := cell(row[column]).strip())]
    fractions = [value for value in values if re.search(r"(?<![\d.,])(0?|\d\d)[.,]\d|\d%", value)]
    return 2 * len(fractions) > len(values)


def _is_a_name(header: str) -> bool:
    return len(header.split()) <= 3


def _candidates(table: Table, role: str, given: str | None, trained: Columns | None) -> list[int]:
    """A column that the training file had beside its text and its label is never taken for either."""
    if given:
        return table.find(given)
    usual = [name for name in USUAL[role] if table.is_of_lists or not (trained and trained.has_beside(name))]
    return (table.find(role) if role in usual else []) or [i for name in usual for i in table.find(name)]


def _column(table: Table, role: str, given: str | None, trained: Columns | None) -> int:
    """The index of the "text", "pair" or "label" column."""
    found = _candidates(table, role, given, trained)
    if len(found) != 1:
        raise UserError(_why_no_column(table, role, given, several=bool(found)))
    return found[0]


def _say_if_other(table: Table, role: str, taken: Sequence[int], trained: Sequence[str]) -> None:
    names = [table.columns[i] for i in taken]
    is_named = not table.is_of_lists and not table.is_numbered
    if is_named and trained and list(map(plain_name, names)) != list(map(plain_name, trained)):
        log.warning(f"{table.name}: the {role} is read from {listed(names)}, where training had {listed(trained)}")


def _flag(table: Table, role: str, value: str) -> str:
    return table.flag(f"--{role}-column", value)


def _why_no_column(table: Table, role: str, given: str | None, several: bool) -> str:
    """The message for a column that was not found."""
    if table.is_numbered:
        shown = ", ".join(f"{i} is {cell(value)[:40]!r}" for i, value in enumerate(table.head[0][1][:30], 1))
        return f"{table.name} has no header, so give {_flag(table, role, 'NUMBER')}; in the first row, {shown}"
    problem = f"several possible {role} columns" if several else f"no {repr(given) if given else role} column"
    message = f"{table.name} has {problem}; its columns are {listed(table.columns)}:"
    message += f" choose one with {_flag(table, role, 'NAME')}"
    if several:
        return message
    rows = list(islice(table, 100))
    nested_names = (*USUAL.get(role, ()), *(["choices"] if role == "label" else []))
    for column, value in zip(table.columns, rows[0][1] if rows else [], strict=False):
        if value.startswith(("{", "[{")) and any(f'"{name}":' in value for name in nested_names):
            return (
                f"{table.name}: the {role} is nested inside {column!r}: write one flat object for each row,"
                " as Label Studio's exports to CSV and JSON-MIN do"
            )
    if role == "label" and not given and len(one_hot := _binary_columns(table.columns, rows)) > 1:
        return (
            f"{table.name} has no label column, and its labels look one-hot, in {listed(one_hot)}: write each row's"
            f" class in one column called label, or learn one of these alone with {_flag(table, role, 'NAME')}"
        )
    if role == "text" and table.is_grid:
        for number, values in rows:
            names = {plain_name(value) for value in values}
            is_wider = sum(map(bool, values)) > sum(map(bool, table.columns))
            if names & text_names(given) and (names & {*USUAL["label"]} or is_wider):
                return f"{table.name}: the header seems to be in row {number}: delete the title rows above it"
    has_usual_name = not {*USUAL["text"], *USUAL["label"]}.isdisjoint(map(plain_name, table.columns))
    if table.is_grid and table.is_main and not has_usual_name:
        message += ", or if that row is data, add --no-header and choose by number, from 1"
    return message


def _binary_columns(columns: list[str], rows: list[tuple[int, list[str]]]) -> list[str]:
    """The columns that hold only zeros and ones."""
    binary = {"0", "1", "0.0", "1.0", "true", "false"}
    values = [{row[i].strip().lower() for _, row in rows} - {""} for i in range(len(columns))]
    return [column for column, seen in zip(columns, values, strict=True) if column and seen and seen <= binary]
