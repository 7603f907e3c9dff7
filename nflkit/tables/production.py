"""Reading production texts. They come from elsewhere than the training file, so they may be saved in another way."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nflkit.data import Example, sample
from nflkit.errors import UserError
from nflkit.settings import Settings
from nflkit.tables import splits
from nflkit.tables.columns import column_values, plain_name, text_names
from nflkit.tables.examples import NO_LABEL
from nflkit.tables.in_memory import IN_MEMORY
from nflkit.tables.labels import find_label
from nflkit.tables.other_formats import Lines, format_suffix
from nflkit.tables.table import Held, Table, for_table, open_table
from nflkit.terminal import log
from nflkit.text import tokens_of
from nflkit.thresholds import FEWEST_PRODUCTION, SAME_LANGUAGE


def open_production(source: str, settings: Settings) -> Table:
    """A .txt file has one text in each line, unless it starts with a header."""
    if not isinstance(source, Held) and Path(source).is_file() and format_suffix(Path(source)) == ".txt":
        first = re.split("[,;|\t]", "".join(Lines(Path(source), settings.encoding).head[:1]))
        settings = replace(settings, no_header=text_names(settings.text_column).isdisjoint(map(plain_name, first)))
    return open_table(source, settings)


def how_to_read(table: Table, form: Settings, labels: Sequence[str], are_pairs: bool) -> tuple[Table, Settings]:
    """The training file's columns are used where the table has them, and otherwise the usual ones."""
    if len(table.columns) == 1:
        return table, replace(form, text_column=table.columns[0], pair_column=None, label_column=None)
    if are_pairs and str(table.path).startswith(IN_MEMORY) and table.columns == ["text", "label"]:
        firsts, seconds = map(list, zip(*(values for _, values in table), strict=True))
        if 2 * sum(find_label(text, labels) is None for text in seconds) > len(seconds):  # they are pairs, unlabelled
            table = Table.of_columns(IN_MEMORY, {"text": firsts, "text_pair": seconds})
    return table, for_table(form, table)


def new_rows(rows: Sequence[Example], train: Sequence[Example], labels: Sequence[str]) -> list[Example]:
    """Each text once, without the training texts. One that differs from those only in a number loses its label."""
    distinct: dict[object, Example] = {}
    for row in rows:
        if row.input not in distinct or distinct[row.input].label == NO_LABEL:
            distinct[row.input] = row
    seen = splits.fingerprints(train)
    new = [row for row in distinct.values() if splits.exactly(row) not in seen]
    if 2 * len(new) < len(distinct):
        raise UserError("--production has mostly the training rows: give texts from where the model will be used")
    labelled = {row.input for row in splits.unseen([r for r in new if r.label != NO_LABEL], seen, "production labels")}
    log.info(f"{len(new):,} of the {len(rows):,} production texts are new, and {len(labelled):,} have a label")
    for name in () if labelled else rows[0].columns:
        values = set(column_values(rows, name)) - {None, ""}
        if values and all(find_label(str(value), labels) is not None for value in values):
            log.warning(f"the production column {name!r} is not used: if it has the true labels, call it label")
    return [row if row.input in labelled else replace(row, label=NO_LABEL) for row in new]


def doubt(given: int, new: list[Example], train: list[Example]) -> str:
    """Why the new ones among so many given texts cannot show what changes. It is empty if they can."""
    if min(given, 2 * len(new)) < FEWEST_PRODUCTION:  # some may be repeats
        why = f"{len(new):,} production texts are too few to show what changes: give {FEWEST_PRODUCTION} or more"
    elif _is_another_language(train, new):
        why = "the production texts seem to be in another language, so they cannot show which features last"
    else:
        return ""
    log.warning(why)
    return why


def _is_another_language(train: list[Example], production: list[Example]) -> bool:
    """Whether the commonest words of the training texts are far rarer in production."""
    ours, theirs = (
        Counter(token for row in sample(rows, 1000, 0, "language") for token in tokens_of(row.text) if token.isalpha())
        for rows in (train, production)
    )
    common = [word for word, _ in ours.most_common(50)]
    shares = [sum(counts[word] for word in common) / max(1, counts.total()) for counts in (ours, theirs)]
    return shares[1] < SAME_LANGUAGE * shares[0]
