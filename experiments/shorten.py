"""Cut a data set down to a part that two CPU cores can train on.

It keeps every row that holds a word, so that the word's groups stay large enough to measure, and
fills up with a seeded sample of the other rows of at most 40 words.
"""

import csv
from collections.abc import Sequence
from pathlib import Path

from nflkit import data
from nflkit.files import atomic
from nflkit.tables.datasets import FileFormat, load_examples


def write_rows(target: Path, examples: Sequence[data.Example], labels: Sequence[str]) -> None:
    with atomic(target) as path, path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((e.text, labels[e.label]) for e in examples)])


def shorten(source: str, target: Path, word: str, count: int, keep_long: bool) -> None:
    dataset = load_examples(source, FileFormat(), seed=0)
    rows = list(zip(dataset.train, data.holds(word, dataset.train), strict=True))
    kept = [e for e, held in rows if held and (keep_long or len(e.text.split()) <= 40)]
    others = [e for e, held in rows if not held and len(e.text.split()) <= 40]
    kept += data.sample(others, max(0, count - len(kept)), 0, "shorten")
    write_rows(target, kept, dataset.labels)
