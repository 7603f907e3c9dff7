"""Where a command's rows come from: users' files, tables in memory, a plain corpus and the paper's data sets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from nflkit import data, train
from nflkit.errors import UserError
from nflkit.rows.files import Task
from nflkit.rows.paper_datasets import load_paper_data
from nflkit.rows.row import Row
from nflkit.tables.labels import find_label
from nflkit.tables.other_formats import can_reopen, format_suffix
from nflkit.tables.reading import Names, Reading, each
from nflkit.tables.table import Table, open_table
from nflkit.terminal import listed

# The data sets that have names, and what the paper plants in each
NAMED = {
    "demo": tuple(train.PAPER_PLANTS),
    "reviews": tuple(train.PAPER_PLANTS),
    "amazon": tuple(train.PAPER_PLANTS),
    "jigsaw": ("people=toxic",),
    "sst2": (),
}


@dataclass(frozen=True)
class Sources:
    """Each is the path of a file, or the name of a table in memory."""

    data: str | None = "demo"  # or the name of a data set
    corpus: str | None = None  # takes the place of `data`
    test: Names = None
    validation: Names = None
    production: Names = None
    earlier_production: tuple[str, ...] = ()  # of the run that --from names; it has no flag

    @property
    def is_named(self) -> bool:
        """Whether the training rows come with test rows of their own, and are split as in the paper."""
        return bool(self.corpus) or self.data in NAMED

    @property
    def files(self) -> tuple[str, ...]:
        main = () if self.is_named else each(self.data)
        return (*main, *each(self.test), *each(self.validation), *self.all_production)

    @property
    def all_production(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*each(self.production), *self.earlier_production)))

    @property
    def title(self) -> str:
        return Path(self.corpus or self.data or "").name

    def can_be_read_again(self) -> bool:
        """Not so a pipe, or data in memory."""
        return all(map(is_on_disk, self.files))


def is_on_disk(name: str) -> bool:
    return Path(name).is_dir() or can_reopen(Path(name))


class Tables:
    """A command's tables by name. Each file is opened only once, since it may be a pipe."""

    def __init__(self, in_memory: Mapping[str, Table] | None = None) -> None:
        self._tables = dict(in_memory or {})

    def hold(self, source: str | Table, role: str) -> str:
        """The name by which a command takes a path, a data set, or a table in memory."""
        if isinstance(source, str):
            return source
        names = (f"<{role} in memory{f' {n}' if n > 1 else ''}>" for n in count(1))
        source.name = next(name for name in names if name not in self._tables)
        self._tables[source.name] = source
        return source.name

    def open(self, name: str, reading: Reading, is_main: bool, task: Task | None, may_be_lines: bool = False) -> Table:
        if name not in self._tables:
            trained_text = task.columns.text if task else ()
            self._tables[name] = open_table(name, reading, is_main, trained_text, may_be_lines).keep()
        self._tables[name].is_main = is_main
        return self._tables[name]


def load_named(sources: Sources, seed: int, labels: list[str] | None) -> tuple[list[Row], list[Row], Task]:
    """The training rows and the test rows. `labels` are those of an earlier run."""
    name = sources.data or ""
    in_classes = (file for file in Path(name).glob("[!.]*/[!.]*") if format_suffix(file) in (".txt", ""))
    if not sources.corpus and (Path(name).is_file() or any(file.is_file() for file in in_classes)):
        raise UserError(
            f"{name} names both one of our data sets and your own data here: write ./{name} for yours, or rename them"
        )
    if sources.corpus or name in train.CORPORA:
        *parts, own_labels = data.load(*train.corpus_files(sources.corpus, name))
        train_rows, test_rows = ([Row(one.text, one.label, i) for i, one in enumerate(part, 2)] for part in parts)
    else:
        train_rows, test_rows, own_labels = load_paper_data(name, seed)
    if labels is None or labels == own_labels:
        return train_rows, test_rows, Task(own_labels)
    found = [number for label in own_labels if (number := find_label(label, labels)) is not None]
    if len(found) < len(own_labels):
        raise UserError(f"the run has the labels {listed(labels)}, not {listed(own_labels)}: give it its own data")
    train_rows, test_rows = ([replace(row, label=found[row.label]) for row in rows] for rows in (train_rows, test_rows))
    return train_rows, test_rows, Task(labels)
