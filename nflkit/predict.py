"""Labelling texts with a finished run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from nflkit.errors import UserError
from nflkit.models.tokenization import in_chunks, warn_of_unread
from nflkit.recipe import part_of
from nflkit.rows.row import Text
from nflkit.runtime import Runtime
from nflkit.storage.prediction import TextClassifier, decide, parse_threshold
from nflkit.storage.run import Run, as_run, open_run_or_classifier
from nflkit.tables.column_choice import TextColumns, text_columns
from nflkit.tables.in_memory import as_source, is_array, is_pair, is_table, is_texts_and_labels, plain, values_of
from nflkit.tables.labels import find_label
from nflkit.tables.reading import Reading
from nflkit.tables.table import Table, cell, open_table
from nflkit.terminal import log
from nflkit.text import clean_text


def open_texts(source: str | Table, reading: Reading, run: Run) -> tuple[Table, TextColumns]:
    """A table of texts for a run to label, read by the columns that it learnt from."""
    trained = run.record.columns
    if isinstance(source, str):
        reading = reading.of_file(source, [source], is_main=True)
        source = open_table(source, reading, trained_text=trained.text)
    columns = text_columns(source, reading, trained)
    run.check_pairs(columns.second is not None, source.name)
    return source, columns


class Predictor:
    """A run, ready to label texts. Each result has `text`, `label` and `probabilities`, and for a pair `text_pair`."""

    def __init__(
        self, run: Run | str | Path, device: str = "auto", precision: str = "auto", threshold: str | None = None
    ) -> None:
        """With two labels, a `threshold` such as "spam=0.9" gives that label from this probability on."""
        runtime = Runtime(device, precision)
        self.run = as_run(run, open_run_or_classifier)
        self._threshold = parse_threshold(threshold, self.run.labels)
        self._classifier = TextClassifier.of(self.run, runtime)

    def __call__(self, texts: Any, text_column: Any = None, pair_column: str | None = None) -> list[dict[str, Any]]:
        """Label a text, an iterable of texts, a file's Path, or the texts of any data in memory that `fit` takes."""
        return list(self.stream(texts, text_column, pair_column))

    def stream(self, texts: Any, text_column: Any = None, pair_column: str | None = None) -> Iterator[dict[str, Any]]:
        """Results in input order, in flat memory. An empty text gets the label None."""
        unread: Counter[str] = Counter()
        for chunk in in_chunks(map(self._as_text, self._texts(texts, text_column, pair_column))):
            parts = [[clean_text(part, "the input") for part in ([t] if isinstance(t, str) else t)] for t in chunk]
            filled = [(one[0], one[1]) if len(one) == 2 else one[0] for one in parts if all(one)]
            unread["empty"] += len(chunk) - len(filled)
            logits = self._classifier.logits(filled, unread=unread)
            rows = zip(decide(logits, self._threshold), logits.softmax(1).tolist(), strict=True)
            for text, one in zip(chunk, parts, strict=True):
                label, probabilities = next(rows) if all(one) else (None, [])
                yield ({"text": text} if isinstance(text, str) else {"text": text[0], "text_pair": text[1]}) | {
                    "label": None if label is None else self.run.labels[label],
                    "probabilities": dict(zip(self.run.labels, probabilities, strict=False)),
                }
        warn_of_unread(unread, self.run.base.name, self.run.max_length)
        if unread["empty"]:
            log.warning(f"{unread['empty']:,} texts are empty and got no label")

    def _texts(self, given: Any, text_column: Any, pair_column: str | None) -> Iterable[Any]:
        is_one_pair = self.run.sides and isinstance(given, tuple) and all(isinstance(part, str) for part in given)
        if isinstance(given, str) or (is_one_pair and len(given) == 2):
            return [given]
        if is_texts_and_labels(given):  # as `fit` takes them
            if self.run.sides and all(isinstance(t, str) for t in given[0]):
                raise UserError(
                    "the model takes pairs of texts: give a list of pairs, such as list(zip(first, second))"
                )
            given = values_of(given[0], "the texts")
            return [cell(text) if not is_pair(text) else text for text in given]
        is_rows = isinstance(given, list | tuple) and given and all(isinstance(row, Mapping) for row in given)
        if is_rows or is_table(given) or isinstance(given, Path):
            reading = part_of(Reading, {"text_column": text_column, "pair_column": pair_column})
            table, columns = open_texts(as_source(given), reading, self.run)
            return (columns.read(values) for _, values in table)
        if is_array(given):  # it may have missing values
            return [
                value if isinstance(value, list | tuple) else cell(value) for value in values_of(given, "the texts")
            ]
        if not isinstance(given, Iterable):
            raise UserError(f"give a text or a list of texts, not {type(given).__name__}")
        return given

    def _as_text(self, text: Any) -> Text:
        text = plain(text)
        if isinstance(text, tuple | list) and len(text) == 3:  # a pair and its label
            text = text[:2]
        elif is_pair(text) and (is_pair(text[0]) or not self.run.sides and self._is_label(text[1])):
            text = text[0]
        if not all(isinstance(part, str) for part in (text if is_pair(text) else [text])):
            raise UserError(f"a text must be a string, not {type(text).__name__}: give '' for a missing one")
        self.run.check_pairs(is_pair(text), "the input")
        return (str(text[0]), str(text[1])) if is_pair(text) else str(text)

    def _is_label(self, value: Any) -> bool:
        return not isinstance(value, str) or find_label(value, self.run.labels) is not None
