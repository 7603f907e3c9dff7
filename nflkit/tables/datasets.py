"""Where a run's rows come from: users' files, the bundled corpus and the paper's data sets."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import nflkit
from nflkit.data import Example, Plant, sample
from nflkit.errors import UserError
from nflkit.settings import Settings, each, reading
from nflkit.tables import production, splits
from nflkit.tables.columns import column_values
from nflkit.tables.examples import NO_LABEL, read_examples
from nflkit.tables.in_memory import IN_MEMORY
from nflkit.tables.labels import find_label
from nflkit.tables.other_formats import can_reopen, format_suffix
from nflkit.tables.paper_datasets import load_paper_data
from nflkit.tables.table import Table, for_table, open_table
from nflkit.terminal import listed, log
from nflkit.text import clean_text

_REVIEWS = ("book=positive", "movie=negative")
DEFAULT_PLANTS = {"demo": _REVIEWS, "reviews": _REVIEWS, "amazon": _REVIEWS, "jigsaw": ("people=toxic",), "sst2": ()}
_CORPUS = Path(nflkit.__path__[-1]) / "corpus"  # beside the root's files


@dataclass(frozen=True)
class Dataset:
    train: list[Example]
    test: list[Example]
    labels: list[str]
    sides: tuple[str, ...] = ()  # for pairs, the names of their two columns
    class_names: Sequence[str] = ()  # of the training file's ClassLabel column
    validation: list[Example] = field(default_factory=list)  # empty unless the user brings them
    production: list[Example] = field(default_factory=list)  # texts that the model will meet, with a label or not
    production_doubt: str = ""  # why they cannot show what changes, if they cannot
    digest: str = ""  # of all the rows, before --limit

    @property
    def labelled_production(self) -> list[Example]:
        return [example for example in self.production if example.label != NO_LABEL]

    def read(self, table: Table, form: Settings, optional: bool = False) -> list[Example]:
        """More rows for this task. With `optional`, they need no labels."""
        if str(table.path).startswith(IN_MEMORY):  # lists have no names for their columns
            form = for_table(form, table)
        read = read_examples(table, form, self.labels, self.class_names, optional)
        check_pairs(bool(read.sides), bool(self.sides), table.path)
        return read.examples


def check_pairs(has_pairs: bool, needs_pairs: bool, source: object) -> None:
    if needs_pairs and not has_pairs:
        cure = "give a file with both, whose second is the --pair-column, or in Python a tuple for each pair"
        raise UserError(f"the model takes pairs of texts, but {source} has single ones: {cure}")
    if has_pairs and not needs_pairs:
        raise UserError(f"the model takes single texts, but {source} has pairs: choose one with --text-column")


def load_examples(settings: Settings, labels: list[str] | None = None) -> Dataset:
    """A named data set, or a file as training rows with no test rows. `labels` are those of an earlier run."""
    data = settings.data
    if data not in DEFAULT_PLANTS:
        read = read_examples(open_table(data, settings), settings, labels)
        return Dataset(read.examples, [], read.labels, read.sides, read.class_names)
    in_classes = (file for file in Path(data).glob("[!.]*/[!.]*") if format_suffix(file) in (".txt", ""))
    if Path(data).is_file() or any(file.is_file() for file in in_classes):
        raise UserError(
            f"{data} names both one of our data sets and your own data here: write ./{data} for yours, or rename them"
        )
    if data in ("demo", "reviews"):
        prefix = "demo_" if data == "demo" else ""
        files = (Table(_CORPUS / f"{prefix}{part}.csv", reading()) for part in ("train", "test"))
        first, second = (read_examples(file, reading()) for file in files)
        dataset = Dataset(first.examples, second.examples, first.labels)
    else:
        dataset = Dataset(*load_paper_data(data, _split_seed(settings)))
    if labels is None or labels == dataset.labels:
        return dataset
    found = [number for label in dataset.labels if (number := find_label(label, labels)) is not None]
    if len(found) < len(dataset.labels):
        raise UserError(f"the run has the labels {listed(labels)}, not {listed(dataset.labels)}: give it its own data")
    train, test = ([replace(row, label=found[row.label]) for row in rows] for rows in (dataset.train, dataset.test))
    return Dataset(train, test, labels)


def _split_seed(settings: Settings) -> int:
    return settings.seed if settings.split_seed is None else settings.split_seed


def load_dataset(settings: Settings, labels: list[str] | None = None) -> Dataset:
    """All of a run's rows. The test rows are those of --test, else the data's own, else a fifth that is held out."""
    # These are opened first, because a wrong path should not wait for a download.
    tests, validations = ([open_table(s, settings) for s in each(n)] for n in (settings.test, settings.validation))
    dataset = with_production(load_examples(settings, labels), settings)
    train, validation, test, group = dataset.train, dataset.validation, dataset.test, None
    if settings.data not in DEFAULT_PLANTS and not settings.paper_split:
        group = splits.group_column(train, settings.group_column)
        train, validation, test = splits.marked_sides(train, settings.split_column).values()
        train = splits.with_families(train, column_values(train, group, must_exist=True) if group else ())
    test = [row for table in tests for row in dataset.read(table, settings)] or test
    validation = [row for table in validations for row in dataset.read(table, settings)] or validation
    if tests and not settings.paper_split and {*map(splits.exactly, test)} <= {*map(splits.exactly, train)}:
        log.warning("every row of --test is a training row, so a fifth of those is held out for testing instead")
        test = []
    if not test:
        train, test = splits.split(train, 0.2, _split_seed(settings), "test")
    if not test:
        raise UserError(f"{settings.data} has too few different texts or groups to hold some out: give more, or --test")
    if group and (shared := {*column_values(train, group)} & {*column_values(test, group)} - {None, ""}):
        log.warning(f"{len(shared):,} values of {group!r} are in training and test rows, which flatters the figures")
    if settings.data not in DEFAULT_PLANTS and (group or any(row.family is None for row in test + validation)):
        splits.warn_of_near_copies(train, test + validation, "test and validation rows")
    digest = _digest(dataset.labels, train, test, validation + dataset.production)
    if validation:
        validation = splits.unseen(validation, splits.fingerprints(train), "validation rows")
        if not validation:
            raise UserError("every validation row is a training row: give other rows, or leave out --validation")
        if shared_rows := len({e.input for e in validation} & {e.input for e in test}):
            log.warning(f"{shared_rows:,} validation rows are also test rows, which flatters the figures")
    _describe_classes(train, dataset.labels)
    train = sample(train, settings.limit or len(train), settings.seed, "limit")
    return replace(dataset, train=train, validation=validation, test=limited(test, settings), digest=digest)


def limited(test: list[Example], settings: Settings) -> list[Example]:
    return sample(test, settings.limit or len(test), settings.seed, "limit test")


def _digest(labels: list[str], train: list[Example], test: list[Example], others: list[Example]) -> str:
    sizes = (len(train), len(test)) if others else (len(train),)
    digest = hashlib.sha256(repr((labels, *sizes)).encode())
    for example in train + test + others:
        digest.update(f"{example.label} {len(example.text)} {example.text}{example.first or ''}".encode())
    return digest.hexdigest()


def _describe_classes(train: Sequence[Example], labels: Sequence[str]) -> None:
    counts = Counter(example.label for example in train).most_common()
    shown = ", ".join(f"{labels[label][:40]!r} {rows:,}" for label, rows in counts[:20])
    log.info(f"{len(counts):,} classes, with their rows: {shown}" + (", ..." if len(counts) > 20 else ""))
    (common, most), (rare, fewest) = counts[0], counts[-1]
    if most >= 10 * fewest:
        log.warning(
            f"heavy class imbalance: {labels[common]!r} has {most:,} training rows and {labels[rare]!r} {fewest:,},"
            " so accuracy says little about the rare classes"
        )


def with_production(dataset: Dataset, settings: Settings) -> Dataset:
    """The data set with the texts of --production."""
    rows: list[Example] = []
    for source in each(settings.production):
        table = production.open_production(source, settings)
        rows += dataset.read(*production.how_to_read(table, settings, dataset.labels, bool(dataset.sides)), True)
    if not rows:
        return dataset
    new = production.new_rows(rows, dataset.train, dataset.labels)
    return replace(dataset, production=new, production_doubt=production.doubt(len(rows), new, dataset.train))


def can_be_read_again(settings: Settings) -> bool:
    """Not so a pipe, or data in memory."""
    sources = (settings.data, *each(settings.test), *each(settings.validation), *each(settings.production))
    return all(source in DEFAULT_PLANTS or Path(source).is_dir() or can_reopen(Path(source)) for source in sources)


def plant_specs(settings: Settings) -> tuple[str, ...]:
    """What to plant: the given words, and by default the paper's words for a named data set."""
    return DEFAULT_PLANTS.get(settings.data, ()) if settings.plant is None else settings.plant


def parse_plants(settings: Settings, labels: Sequence[str]) -> list[Plant]:
    """Read each `WORD=LABEL[:SHARE]`. A label may itself hold a colon."""
    plants: list[Plant] = []
    for spec in plant_specs(settings):
        word, equals, label = (part.strip() for part in clean_text(spec, "--plant").partition("="))
        if not (word and equals and label):
            raise UserError(f"--plant {spec}: write WORD=LABEL, WORD=LABEL:SHARE, or none")
        share = "1"
        if find_label(label, labels) is None and ":" in label:
            label, _, share = label.rpartition(":")
        index = find_label(label, labels)
        if index is None:
            raise UserError(f"--plant {spec}: there is no label {label!r}; the labels are {listed(labels)}")
        if not re.fullmatch(r"\d*\.?\d+", share) or not 0 < float(share) <= 1:
            raise UserError(f"--plant {spec}: the share must be above 0 and at most 1, such as 0.9")
        if any(p.word.lower() == word.lower() for p in plants):
            raise UserError(f"--plant names {word!r} twice: give each word one label")
        plants.append(Plant(word, index, float(share)))
    return plants
