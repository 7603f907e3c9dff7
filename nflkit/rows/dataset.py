"""Reading every file of a command into one table of rows, and working out once which of them belong together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nflkit.errors import UserError
from nflkit.rows import marks, production, relation
from nflkit.rows.files import File, Task, read_file, read_training_file
from nflkit.rows.row import NO_LABEL, Fingerprint, Key, Row, Text, column_values
from nflkit.rows.sources import Sources, Tables, load_named
from nflkit.tables.column_choice import Columns, text_columns
from nflkit.tables.reading import Names, Reading, each
from nflkit.terminal import listed, log

ROLES = ("train", "validation", "test", "production")


@dataclass(frozen=True)
class Splitting:
    """How to split the rows."""

    group_column: Names = None
    split_column: str | None = None
    limit: int | None = None
    # These have no flag.
    paper_split: bool = False  # split a file's rows at random, as the named data sets' are
    format_4_split: bool = False  # as runs of that format split them
    split_seed: int | None = None  # a run that goes on from another holds out the same test rows


class Learnt(NamedTuple):
    """What some rows that were learnt rule out as judges."""

    keys: set[Key]
    texts: set[int]  # their exact hashes

    def plus(self, rows: Sequence[Row]) -> "Learnt":
        return Learnt(self.keys | relation.keys_of(rows), self.texts | {row.fingerprint.exact for row in rows})


class Earlier(NamedTuple):
    """What an earlier run brings to a command."""

    labels: list[str] | None = None
    task: Task | None = None  # for when there is no training file
    fingerprints: Sequence[Fingerprint] = ()  # of the rows that it learnt


@dataclass(frozen=True)
class Dataset:
    """The rows of a command by their role. `roles.py` draws the test and validation rows that no file gave."""

    task: Task
    train: list[Row] = field(default_factory=list)
    validation: list[Row] = field(default_factory=list)
    test: list[Row] = field(default_factory=list)
    production: list[Row] = field(default_factory=list)  # texts that the model will meet, with a label or not
    learnt_before: Learnt = field(default_factory=lambda: Learnt(set(), set()))  # by earlier runs
    group_columns: Sequence[str] = ()
    production_files: Sequence[File] = field(default=(), compare=False)
    digest: str = ""  # of all the rows
    is_format_4: bool = False  # whether it is split as runs up to that format were

    @property
    def labels(self) -> list[str]:
        return self.task.labels

    @property
    def labelled_production(self) -> list[Row]:
        return [row for row in self.production if row.label != NO_LABEL]


def load_dataset(
    sources: Sources,
    reading: Reading,
    splitting: Splitting,
    seed: int = 0,
    tables: Tables | None = None,
    earlier: Earlier | None = None,
) -> Dataset:
    """The seed draws the rows of the paper's data sets. A file's rows come in an order that is not the file's."""
    earlier = earlier or Earlier()
    seed = seed if splitting.split_seed is None else splitting.split_seed
    task, by_role, production_files = _read(sources, reading, splitting, seed, tables or Tables(), earlier)
    is_random = sources.is_named or splitting.paper_split
    keeps_order = is_random or splitting.format_4_split
    if not keeps_order:
        by_role |= {role: _by_majority(by_role[role], role) for role in ROLES[:3]}
    # The paper's experiments hold only exact copies apart, and cannot have more unless the user adds rows.
    added = sources.production or sources.validation or (sources.test and not splitting.paper_split)
    columns = [] if is_random and not added else _group_columns(by_role, splitting, bool(earlier.fingerprints))
    rows = [row for role in ROLES for row in by_role[role]]
    if is_random and not added:
        prints = [Fingerprint(exact, exact) for exact in map(relation.exact_hash, rows)]
    else:
        prints = relation.fingerprints(rows, columns)
    if earlier.fingerprints and not by_role["train"] and "none" not in each(splitting.group_column):
        _warn_of_unchecked_groups(prints, earlier.fingerprints)
    related = relation.relate([*prints, *earlier.fingerprints])
    learnt_before = Learnt(set().union(*related.keys[len(rows) :]), {one.exact for one in earlier.fingerprints})

    start = 0
    for role in ROLES:
        own = list(range(start, start + len(by_role[role])))
        start += len(own)
        if role == "production" or not keeps_order:
            own.sort(key=lambda i: (prints[i].exact, rows[i].label, prints[i].groups, rows[i].source))
        is_grouped = not is_random and role != "production"  # those rows get their groups once they are merged
        groups = relation.groups_of([related.keys[i] for i in own]) if is_grouped else [None] * len(own)
        by_role[role] = [
            replace(rows[i], fingerprint=prints[i], keys=related.keys[i], copy_of=related.copy_of[i], group=group)
            for i, group in zip(own, groups, strict=True)
        ]
    if by_role["production"]:
        by_role["production"] = production.new_texts(by_role["production"], by_role["train"])
    digest = _digest(task.labels, by_role.values())
    train, validation, test, new = (by_role[role] for role in ROLES)
    return Dataset(task, train, validation, test, new, learnt_before, columns, production_files, digest)


def _read(
    sources: Sources, reading: Reading, splitting: Splitting, seed: int, tables: Tables, earlier: Earlier
) -> tuple[Task, dict[str, list[Row]], list[File]]:
    """Each file's rows, under the role that the command or a column of marks gives them."""
    has_training_file = bool(sources.data) and not sources.is_named

    def other_file(name: str, is_production: bool = False) -> File:
        is_main = not has_training_file
        own = reading.of_file(name, sources.files, is_main)
        table = tables.open(name, own, is_main and not is_production, task, may_be_lines=is_production)
        if is_production:
            table = production.as_pairs_if_meant(table, task)
        return read_file(table, own, task, needs_labels=not is_production)

    def marked(rows: list[Row], is_main: bool) -> dict[str, list[Row]] | None:
        name = splitting.split_column
        if splitting.paper_split or (splitting.format_4_split and not is_main):
            return None
        lacks_it = name not in (None, "none") and not is_main and column_values(rows[:1], name or "") == [None]
        return marks.by_mark(rows, None if lacks_it else name)

    by_role: dict[str, list[Row]] = {role: [] for role in ROLES}
    if sources.is_named:
        by_role["train"], by_role["test"], task = load_named(sources, seed, earlier.labels)
    elif sources.data:
        own = reading.of_file(sources.data, sources.files, is_main=True)
        file, task = read_training_file(tables.open(sources.data, own, True, None), own, earlier.labels)
        by_role |= marked(file.rows, is_main=True) or {"train": file.rows}
        if not by_role["train"]:
            raise UserError(f"{sources.data} marks no row for training: mark some, or give --split-column none")
    else:
        task = earlier.task or _task_of_unknown_columns(sources, reading, tables, earlier.labels or [])

    for role, names in (("test", sources.test), ("validation", sources.validation)):
        if names:
            by_role[role] = []
        for name in each(names):
            rows = other_file(name).rows
            parts = marked(rows, is_main=False)
            if parts and not parts[role]:
                raise UserError(f"{name} marks no row for {role}: mark some, or give --split-column none")
            by_role[role] += parts[role] if parts else rows
    production_files = [other_file(name, is_production=True) for name in sources.all_production]
    for file in production_files:
        parts = marked(file.rows, is_main=False)
        by_role["production"] += map(production.without_apostrophes, parts["train"] if parts else file.rows)
        if parts:
            log.info(f"{file.table.name}: only the rows that are marked for training are used")
    return task, by_role, production_files


def _task_of_unknown_columns(sources: Sources, reading: Reading, tables: Tables, labels: list[str]) -> Task:
    """A classifier from elsewhere does not say whether it takes pairs, so the first file decides."""
    name = sources.files[0]
    own = reading.of_file(name, sources.files, is_main=True)
    table = tables.open(name, own, True, None, may_be_lines=name in each(sources.production))
    texts = text_columns(table, own, Columns())
    pair = None if texts.second is None else table.columns[texts.second]
    return Task(labels, Columns(tuple(table.columns[i] for i in texts.joined), pair))


def _by_majority(rows: list[Row], role: str) -> list[Row]:
    """Where rows with one text differ in their labels, only those of the majority stay. After a draw, none does."""
    votes: dict[Text, list[int]] = defaultdict(list)
    for row in rows:
        votes[row.input].append(row.label)
    decided = {text: production.majority(labels) for text, labels in votes.items() if len(set(labels)) > 1}
    if not decided:
        return rows
    draws = Counter(decided.values())[NO_LABEL]
    log.warning(
        f"{len(decided):,} texts of the {role} rows have labels that disagree: the majority decides,"
        f" and {draws:,} draws are left out"
    )
    if not (kept := [row for row in rows if decided.get(row.input, row.label) == row.label]):
        raise UserError(f"every text of the {role} rows has labels that disagree: check the text and label columns")
    return kept


def _warn_of_unchecked_groups(prints: Sequence[Fingerprint], learnt: Sequence[Fingerprint]) -> None:
    has_groups, had_groups = (any(one.groups for one in some) for some in (prints, learnt))
    if has_groups != had_groups:
        lacking = "the run learnt rows with no group column" if has_groups else "these rows lack the run's group column"
        log.warning(f"{lacking}, so rows of a learnt thread, patient or the like may flatter the metrics")


def _group_columns(by_role: dict[str, list[Row]], splitting: Splitting, has_earlier_rows: bool) -> list[str]:
    rows = [row for some in by_role.values() for row in some]
    given = each(splitting.group_column)
    columns = relation.group_columns(rows, given, must_exist=not has_earlier_rows)
    if not has_earlier_rows:  # one value for all rows is no grouping
        columns = [name for name in columns if len(set(column_values(rows, name)) - {None, ""}) > 1]
    if columns and not given:
        log.info(f"rows with the same {listed(columns)} stay on one side of each split: --group-column none ends that")
    if by_role["train"] and not given:
        relation.warn_of_possible_groups(by_role["train"], columns)
    return columns


def _digest(labels: list[str], parts: Iterable[Sequence[Row]]) -> str:
    digest = hashlib.sha256(repr(labels).encode())
    for rows in parts:
        digest.update(repr([(row.fingerprint.exact, row.label, row.fingerprint.groups) for row in rows]).encode())
    return digest.hexdigest()
