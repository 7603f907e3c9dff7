"""Where examples come from: users' files, the bundled corpus and the paper's data sets."""

import hashlib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import nflkit
from nflkit.data import Example, Plant, split
from nflkit.errors import UserError
from nflkit.paper_data import load_paper_data
from nflkit.readers import Table
from nflkit.text import clean_text

MAX_CLASSES = 10_000
DEFAULT_PLANTS = {
    "demo": ("book=positive", "movie=negative"),
    "reviews": ("book=positive", "movie=negative"),
    "amazon": ("book=positive", "movie=negative"),
    "jigsaw": ("people=toxic",),
    "sst2": (),
}
# How pandas, SQL and spreadsheets write a value that they do not have
_MISSING = ("nan", "null", "\\n", "#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")
_CORPUS = Path(nflkit.__path__[-1]) / "corpus"  # beside the root's files
_log = logging.getLogger("nfl")


class Row(Example):
    """An example from a table. It also knows its row number, and its values in the table's other columns."""

    number: int
    columns: dict[str, str]

    @classmethod
    def of(cls, text: str, label: int, number: int, columns: dict[str, str]) -> "Row":
        row = cls(text, label)
        row.number, row.columns = number, columns
        return row


@dataclass(frozen=True)
class Dataset:
    train: list[Example]
    test: list[Example]
    labels: list[str]

    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.labels, len(self.train))).encode())
        for example in self.train + self.test:
            digest.update(f"{example.label} {len(example.text)} {example.text}".encode())
        return digest.hexdigest()


class FileFormat(NamedTuple):
    text_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None
    no_header: bool = False
    labels_are_classes: bool = False

    @classmethod
    def of(cls, flags: Any) -> "FileFormat":
        """The file flags of a parsed command line, or of a run's settings."""
        return cls(*(getattr(flags, name) for name in cls._fields))


def load_examples(data: str | Table, form: FileFormat, seed: int) -> Dataset:
    """A named data set, or a file as training rows with no test rows."""
    if isinstance(data, str) and data in ("amazon", "jigsaw", "sst2"):
        return Dataset(*load_paper_data(data, seed))
    if data in ("demo", "reviews"):
        prefix = "demo_" if data == "demo" else ""
        train, labels = read_labelled(_CORPUS / f"{prefix}train.csv", FileFormat())
        return Dataset(train, read_labelled(_CORPUS / f"{prefix}test.csv", FileFormat(), labels)[0], labels)
    train, labels = read_labelled(data, form)
    return Dataset(train, [], labels)


def load_dataset(data: str | Table, test: str | Table | None, form: FileFormat, seed: int) -> Dataset:
    """Training and test rows. The test rows are `test`, else the data set's own, else a seeded 20%."""
    if isinstance(test, str):
        Table(test, form.encoding, form.text_column)  # a wrong path should not wait for a download
    dataset = load_examples(data, form, seed)
    if test is not None:
        dataset = Dataset(dataset.train, read_labelled(test, form, dataset.labels)[0], dataset.labels)
    elif not dataset.test:
        dataset = Dataset(*split(dataset.train, 0.2, seed, "test"), dataset.labels)
    seen = {e.text for e in dataset.train}
    if shared := sum(e.text in seen for e in dataset.test):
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


def label_key(label: str) -> str:
    """What all spellings of a label share: `Positive` and `positive`, or `1` and `1.0`."""
    label = unicodedata.normalize("NFKC", label)  # full-width digits and letters
    whole = re.fullmatch(r"([+-]?[0-9]{1,18})(?:\.0*|,00?)?", label)
    if whole:
        return str(int(whole[1]))
    if re.fullmatch(r"-?[0-9]+\.[0-9]+", label):
        return label.rstrip("0")
    return re.sub(r"(?<=\w)\.$", "", " ".join(label.casefold().split()))


def plant_specs(data: str, given: str | Sequence[str] | None) -> tuple[str, ...]:
    """What to plant: the given words, nothing for "none", and by default the paper's words for a named data set."""
    if given is None:
        return DEFAULT_PLANTS.get(data, ())
    specs = (given,) if isinstance(given, str) else tuple(given)
    return () if specs == ("none",) else specs


def parse_plants(specs: Sequence[str] | None, labels: Sequence[str]) -> list[Plant]:
    """Read `WORD=LABEL[:SHARE]`. A label may itself hold a colon."""
    index = {label_key(label): i for i, label in enumerate(labels)}
    plants: list[Plant] = []
    for spec in specs or ():
        word, equals, label = (part.strip() for part in clean_text(spec, "--plant").partition("="))
        if not (word and equals and label):
            raise UserError(f"--plant {spec}: write WORD=LABEL, WORD=LABEL:SHARE, or none")
        share = "1"
        if label_key(label) not in index and ":" in label:
            label, _, share = label.rpartition(":")
        if label_key(label) not in index:
            raise UserError(f"--plant {spec}: there is no label {label!r}; the labels are {_listed(labels)}")
        if not re.fullmatch(r"\d*\.?\d+", share) or not 0 < float(share) <= 1:
            raise UserError(f"--plant {spec}: the share must be above 0 and at most 1, such as 0.9")
        if any(p.word.lower() == word.lower() for p in plants):
            raise UserError(f"--plant names {word!r} twice: give each word one label")
        plants.append(Plant(word, index[label_key(label)], float(share)))
    return plants


def _listed(labels: Sequence[str]) -> str:
    return ", ".join(repr(label[:40]) for label in labels[:20]) + (", ..." if len(labels) > 20 else "")


def read_labelled(
    source: str | Path | Table, form: FileFormat, labels: list[str] | None = None
) -> tuple[list[Example], list[str]]:
    """A file's examples, and its labels unless training has fixed them."""
    table = source if isinstance(source, Table) else Table(source, form.encoding, form.text_column)
    path = table.path
    text_at, label_at = table.column("text", form.text_column), table.column("label", form.label_column)
    if text_at == label_at:
        raise UserError(f"{path}: the text and the label are the same column: check --text-column and --label-column")
    others = [(i, name) for i, name in enumerate(table.columns) if name and i not in (text_at, label_at)]
    rows: list[tuple[str, str, int, dict[str, str]]] = []
    first_row: dict[str, int] = {}  # of each spelling
    no_text = no_label = 0
    for number, values in table:
        where = f"{path}, row {number}"
        text, label = clean_text(values[text_at], where), clean_text(values[label_at], where)
        if not text:
            no_text += 1
        elif not label:
            no_label += 1
        else:
            rows.append((text, label, number, {name: values[i].strip() for i, name in others}))
            first_row.setdefault(label, number)
            if len(first_row) > MAX_CLASSES:
                raise UserError(
                    f"{where}: more than {MAX_CLASSES:,} different labels, so the column"
                    f" {table.columns[label_at]!r} looks like ids or scores: choose another with --label-column"
                )

    keys = {spelling: label_key(spelling) for spelling in first_row}
    gaps = set(_MISSING)
    if all(re.fullmatch(r"[-\d.,]+|true|false|n/?a|none", key) for key in set(keys.values()) - gaps):
        gaps |= {"na", "n/a", "none"}  # among names, these may be classes
    keys = {spelling: key for spelling, key in keys.items() if key not in gaps}
    no_label += sum(row[1] not in keys for row in rows)
    rows = [row for row in rows if row[1] in keys]
    if no_text or no_label:
        _log.warning(f"{path}: skipped {no_text:,} rows with no text and {no_label:,} with no label")
    if not rows:
        raise UserError(f"{path} has no row with both a text and a label: check --text-column and --label-column")

    if labels is None:
        usual: dict[str, str] = {}
        for spelling, _ in sorted(Counter(row[1] for row in rows).items(), key=lambda c: (-c[1], c[0])):
            usual.setdefault(keys[spelling], spelling)
        labels = [usual[key] for key in sorted(usual)]
        _check_labels(path, table.columns[label_at], labels, first_row, len(rows))
    index = {label_key(label): i for i, label in enumerate(labels)}
    for spelling, key in keys.items():
        if key not in index:
            raise UserError(
                f"{path}, row {first_row[spelling]}: the label {spelling[:40]!r} is not in the training data,"
                f" whose labels are {_listed(labels)}: correct or remove the row"
            )
    return [Row.of(text, index[keys[label]], number, columns) for text, label, number, columns in rows], labels


def _check_labels(path: Path, column: str, labels: list[str], first_row: dict[str, int], rows: int) -> None:
    if len(labels) == 1:
        raise UserError(f"{path} has only one class, {labels[0][:40]!r}: a classifier needs two or more")
    fractions = [label for label in labels if re.fullmatch(r"[+-]?\d*[.,]\d+(e-\d+)?", label_key(label))]
    if len(fractions) > 5:  # half stars, 0.5 to 4.5, are still classes
        kind, odd, cure = "scores", fractions[0], "round them to classes, or choose another"
    elif len(labels) > max(5, rows / 2):
        kind, odd, cure = "ids", labels[-1], "choose another"
    else:
        return
    raise UserError(
        f"{path}, row {first_row[odd]}: the column {column!r} looks like {kind}, with {len(labels):,} values"
        f" such as {odd[:40]!r} in {rows:,} rows: {cure} with --label-column"
    )
