"""Where examples come from: users' files, the bundled corpus and the paper's data sets."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import nflkit
from nflkit.data import Example, Plant, sample, split
from nflkit.errors import UserError
from nflkit.settings import FILE_SETTINGS
from nflkit.tables.column_names import distinct_names
from nflkit.tables.labels import LABEL_THEM, LabelColumn, bare, find_label, listed, unlabelled
from nflkit.tables.other_formats import can_reopen, format_suffix
from nflkit.tables.paper_datasets import load_paper_data
from nflkit.tables.table import Table
from nflkit.text import clean_text

DEFAULT_PLANTS = {
    "demo": ("book=positive", "movie=negative"),
    "reviews": ("book=positive", "movie=negative"),
    "amazon": ("book=positive", "movie=negative"),
    "jigsaw": ("people=toxic",),
    "sst2": (),
}
_CORPUS = Path(nflkit.__path__[-1]) / "corpus"  # beside the root's files
_log = logging.getLogger("nfl")


@dataclass(frozen=True)
class Dataset:
    train: list[Example]
    test: list[Example]
    labels: list[str]
    validation: list[Example] = field(default_factory=list)  # empty unless the user brings them

    def limited(self, limit: int | None, seed: int) -> "Dataset":
        """With at most so many training rows, and as many test rows."""
        if not limit:
            return self
        train, test = sample(self.train, limit, seed, "limit"), sample(self.test, limit, seed, "limit test")
        return replace(self, train=train, test=test)

    def digest(self) -> str:
        sizes = (len(self.train), len(self.test)) if self.validation else (len(self.train),)
        digest = hashlib.sha256(repr((self.labels, *sizes)).encode())
        for example in self.train + self.test + self.validation:
            digest.update(f"{example.label} {len(example.text)} {example.text}".encode())
        return digest.hexdigest()


class FileFormat(NamedTuple):
    text_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None
    no_header: bool = False
    labels_are_classes: bool = False
    as_before_format_3: bool = False  # for the runs of those formats: a ClassLabel's numbers, and a list's brackets

    @classmethod
    def of(cls, flags: Any) -> "FileFormat":
        """The file flags of a parsed command line, or of a run's settings."""
        return cls(*(getattr(flags, name) for name in FILE_SETTINGS))

    def open(self, source: str | Path | Table) -> Table:
        return source if isinstance(source, Table) else Table(source, self.encoding, self.text_column, self.no_header)


def load_examples(data: str | Table, form: FileFormat, seed: int) -> Dataset:
    """A named data set, or a file as training rows with no test rows."""
    if isinstance(data, str) and data in DEFAULT_PLANTS and (Path(data).is_file() or _is_folder_of_classes(Path(data))):
        raise UserError(
            f"{data} names both one of our data sets and your own data here: write ./{data} for yours, or rename them"
        )
    if isinstance(data, str) and data in ("amazon", "jigsaw", "sst2"):
        return Dataset(*load_paper_data(data, seed))
    if data in ("demo", "reviews"):
        prefix = "demo_" if data == "demo" else ""
        train, labels = read_labelled(_CORPUS / f"{prefix}train.csv", FileFormat())
        return Dataset(train, read_labelled(_CORPUS / f"{prefix}test.csv", FileFormat(), labels)[0], labels)
    train, labels = read_labelled(data, form)
    return Dataset(train, [], labels)


def _is_folder_of_classes(path: Path) -> bool:
    return any(file.is_file() and format_suffix(file) in (".txt", "") for file in path.glob("[!.]*/[!.]*"))


def load_dataset(
    data: str | Table, test: str | Table | None, form: FileFormat, seed: int, validation: str | Table | None = None
) -> Dataset:
    """Training and test rows. The test rows are `test`, else the data set's own, else a seeded 20%."""
    # These are opened first, because a wrong path should not wait for a download.
    test, validation = (None if source is None else form.open(source) for source in (test, validation))
    data = data if data in DEFAULT_PLANTS else form.open(data)
    dataset = load_examples(data, form, seed)
    if isinstance(data, Table) and data.class_names:  # the other files may hold only the numbers of its names
        for table in filter(None, (test, validation)):
            table.class_names = data.class_names | table.class_names
    if test is not None:
        dataset = Dataset(dataset.train, read_labelled(test, form, dataset.labels)[0], dataset.labels)
    elif not dataset.test:
        dataset = Dataset(*split(dataset.train, 0.2, seed, "test"), dataset.labels)
    seen = {_wording(e) for e in dataset.train}
    if validation is not None:
        dataset = replace(dataset, validation=read_labelled(validation, form, dataset.labels)[0])
        others = seen | {_wording(e) for e in dataset.test}
        if shared := sum(_wording(e) in others for e in dataset.validation):
            _log.warning(
                f"{shared:,} validation rows also occur in the training or test rows, which flatters the figures"
            )
    if shared := sum(_wording(e) in seen for e in dataset.test):
        _log.warning(f"{shared:,} test rows also occur in the training rows, which flatters the test accuracy")
    counts = Counter(e.label for e in dataset.train).most_common()
    shown = ", ".join(f"{dataset.labels[label][:40]!r} {rows:,}" for label, rows in counts[:20])
    _log.info(f"{len(counts):,} classes, with their rows: {shown}" + (", ..." if len(counts) > 20 else ""))
    (common, most), (rare, fewest) = counts[0], counts[-1]
    if most >= 10 * fewest:
        _log.warning(
            f"heavy class imbalance: {dataset.labels[common]!r} has {most:,} training rows and"
            f" {dataset.labels[rare]!r} {fewest:,}, so accuracy says little about the rare classes"
        )
    return dataset


def _wording(example: Example) -> str:
    return " ".join(example.text.split())


def can_be_read_again(*sources: str | None) -> bool:
    """Not so a pipe, or data in memory."""
    return all(s in DEFAULT_PLANTS or Path(s).is_dir() or can_reopen(Path(s)) for s in sources if s is not None)


def plant_specs(data: str, given: str | Sequence[str] | None) -> tuple[str, ...]:
    """What to plant: the given words, nothing for "none", and by default the paper's words for a named data set."""
    if given is None:
        return DEFAULT_PLANTS.get(data, ())
    specs = (given,) if isinstance(given, str) else tuple(given)
    return () if specs == ("none",) else specs


def parse_plants(specs: Sequence[str] | None, labels: Sequence[str]) -> list[Plant]:
    """Read `WORD=LABEL[:SHARE]`. A label may itself hold a colon."""
    plants: list[Plant] = []
    for spec in specs or ():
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


def _named(label: str, class_names: Sequence[str]) -> str:
    """A ClassLabel column holds each name's number, and -1 for no label."""
    if not class_names or not re.fullmatch(r"-1|\d+", label) or int(label) >= len(class_names):
        return label
    return "" if label == "-1" else class_names[int(label)]


def _is_total(*cells: str) -> bool:
    return any(re.fullmatch(r"(grand |sub)?totals?:?|sum:?", cell.casefold()) for cell in cells)


def read_labelled(
    source: str | Path | Table, form: FileFormat, labels: list[str] | None = None
) -> tuple[list[Example], list[str]]:
    """A file's examples, and its labels unless training has fixed them."""
    table = form.open(source)
    path, text_at = table.path, table.column("text", form.text_column)
    try:
        label_at = table.column("label", form.label_column)
    except UserError as error:
        if labels is None:
            raise
        raise UserError(f"{error}; a file with no labels measures nothing, so {LABEL_THEM}") from error
    if text_at == label_at:
        raise UserError(f"{path}: the text and the label are the same column: check --text-column and --label-column")
    names = distinct_names(table.columns)
    others = [i for i, column in enumerate(table.columns) if column and i not in (text_at, label_at)]
    spellings = LabelColumn(path, table.columns[label_at], form.labels_are_classes)
    rows: list[tuple[str, str, int, dict[str, str]]] = []
    no_text = 0
    answer_at = table.columns.index("answer") if "answer" in table.columns else None  # as Prodigy exports it
    class_names = table.class_names.get(table.columns[label_at], [])
    if labels is not None and all(find_label(name, labels) is None for name in class_names):
        class_names = [str(number) for number in range(len(class_names))]  # the training file had only the numbers
    for number, values in table:
        where = f"{path}, row {number}"
        text, label = clean_text(values[text_at], where), clean_text(values[label_at], where)
        if not form.as_before_format_3:
            label = _named(label if form.labels_are_classes else bare(label), class_names)
        if answer_at is not None and answer_at in others and values[answer_at] in ("reject", "ignore"):
            raise UserError(
                f"{where}: the answer is {values[answer_at]!r}, so its label is not a true one:"
                " keep only the rows whose answer is 'accept'"
            )
        if not text:
            no_text += 1
            continue
        rows.append((text, label, number, {names[i]: values[i].strip() for i in others}))
        if label:
            spellings.add(label, number)

    is_new = rows and spellings.rows[rows[-1][1]] == 1 and rows[-1][1] not in (labels or ())
    if is_new and not form.labels_are_classes and _is_total(rows[-1][0], rows[-1][1], *rows[-1][3].values()):
        raise UserError(f"{path}, row {rows[-1][2]} looks like a row of totals: delete it")
    spellings.drop_missing(known=labels or ())
    no_label = len(rows) - spellings.rows.total()
    if labels is not None and rows and not spellings.rows:
        raise unlabelled(path, f"no row has a value for {spellings.name!r}")
    if no_text or no_label:
        _log.warning(f"{path}: skipped {no_text:,} rows with no text and {no_label:,} with no label")
    if not spellings.rows:
        raise UserError(f"{path} has no row with both a text and a label: check --text-column and --label-column")
    labels, index = spellings.classes() if labels is None else (labels, spellings.among(labels))
    kept = [Example(text, index[label], number, columns) for text, label, number, columns in rows if label in index]
    return kept, labels
