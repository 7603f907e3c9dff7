"""Production texts. They come from logs and from sheets, so one text may be in several rows and files."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nflkit.errors import UserError
from nflkit.rows import relation
from nflkit.rows.files import Task
from nflkit.rows.row import NO_LABEL, Row
from nflkit.tables.labels import find_label
from nflkit.tables.prediction_files import as_typed
from nflkit.tables.table import Table
from nflkit.terminal import log


def as_pairs_if_meant(table: Table, task: Task) -> Table:
    """A list of tuples is usually of texts and labels. For a task of pairs it may be of pairs without labels."""
    if not (task.sides and table.is_of_lists and table.columns == ["text", "label"]):
        return table
    firsts, seconds = map(list, zip(*(values for _, values in table), strict=True))
    if 2 * sum(find_label(text, task.labels) is None for text in seconds) <= len(seconds):
        return table
    pairs = Table.of_columns(table.name, {"text": firsts, "text_pair": seconds})
    pairs.is_of_lists = True
    return pairs


def without_apostrophes(row: Row) -> Row:
    """A sheet guards a text that starts like a formula with an apostrophe, which is no part of it."""
    if not row.text.startswith("'") and not (row.first or "").startswith("'"):
        return row
    return replace(row, text=as_typed(row.text), first=row.first and as_typed(row.first))


def majority(labels: Sequence[int]) -> int:
    """The label with the most votes, or NO_LABEL after a draw or with no votes."""
    leading = Counter(label for label in labels if label != NO_LABEL).most_common(2)
    is_decided = len(leading) == 1 or (leading and leading[0][1] > leading[1][1])
    return leading[0][0] if is_decided else NO_LABEL


def new_texts(rows: Sequence[Row], train: Sequence[Row]) -> list[Row]:
    """Each text once, with all that any of its rows says of it. The training texts are left out."""
    rows_of: dict[int, list[Row]] = defaultdict(list)
    for row in rows:
        rows_of[row.fingerprint.exact].append(row)
    trained = {row.fingerprint.exact for row in train}
    new = [_merged(same) for text, same in rows_of.items() if text not in trained]
    if 2 * len(new) < len(rows_of):
        raise UserError("--production has mostly the training rows: give texts from where the model will be used")
    disputed = [same for same in rows_of.values() if len({row.label for row in same} - {NO_LABEL}) > 1]
    if disputed:
        draws = sum(majority([row.label for row in same]) == NO_LABEL for same in disputed)
        log.warning(
            f"{len(disputed):,} production texts have labels that disagree: the majority decides,"
            f" and {draws:,} draws have no label"
        )
    labelled = sum(row.label != NO_LABEL for row in new)
    log.info(f"{len(new):,} of the {len(rows):,} production texts are new, and {labelled:,} have a label")
    groups = relation.groups_of([row.keys for row in new])
    return [replace(row, group=group) for row, group in zip(new, groups, strict=True)]


def _merged(same: list[Row]) -> Row:
    if len(same) == 1:
        return same[0]
    columns = {name: value for row in same for name, value in row.columns.items() if value}
    groups = tuple(sorted({group for row in same for group in row.fingerprint.groups}))
    return replace(
        same[0],
        label=majority([row.label for row in same]),
        columns={**same[0].columns, **columns},
        fingerprint=same[0].fingerprint._replace(groups=groups),
        keys=frozenset(relation.keys_of(same)),
    )


def one_of_each(rows: Sequence[Row]) -> list[Row]:
    """One row for all the copies and near copies of a text, such as a monitor's probes. Labelled ones go first."""
    chosen: dict[int | None, Row] = {}
    for row in sorted(rows, key=lambda row: row.label == NO_LABEL):
        chosen.setdefault(row.copy_of, row)
    return [row for row in rows if chosen[row.copy_of] is row]
