"""Labelling texts with a finished run."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from nflkit.errors import UserError
from nflkit.models.tokenization import in_chunks, warn_of_unread
from nflkit.runs import Run, as_run
from nflkit.runs.prediction import TextClassifier
from nflkit.runtime import Runtime
from nflkit.tables.in_memory import as_table, is_array, is_table, is_texts_and_labels, plain, values_of
from nflkit.tables.table import Table, cell
from nflkit.text import clean_text

_log = logging.getLogger("nfl")


class Predictor:
    """A run, ready to label texts. Each result has `text`, `label` and `probabilities`."""

    def __init__(self, run: Run | str | Path, device: str = "auto", precision: str = "auto") -> None:
        runtime, self.run = Runtime(device, precision), as_run(run)
        self._classifier = TextClassifier.of(self.run, runtime)

    def __call__(self, texts: Any, text_column: str | None = None) -> list[dict[str, Any]]:
        """Label a text, an iterable of texts, a file's Path, or the texts of any data in memory that `fit` takes."""
        return list(self.stream(texts, text_column))

    def _texts(self, given: Any, text_column: str | None) -> Iterable[Any]:
        if isinstance(given, str):
            return [given]
        if is_texts_and_labels(given):
            given = {"text": values_of(given[0], "the texts")}  # texts and labels, as `fit` takes them
        if isinstance(given, list | tuple) and given and all(isinstance(row, Mapping) for row in given):
            given = {name: [row.get(name) for row in given] for name in {name: 0 for row in given for name in row}}
        if is_array(given) and not is_table(given):  # it may have missing values
            return [value if isinstance(value, list) else cell(value) for value in values_of(given, "the texts")]
        if is_table(given) or isinstance(given, Path):
            trained_on = None if self.run.settings.no_header else self.run.settings.text_column
            table = as_table(given) if is_table(given) else Table(given, text_column=text_column or trained_on)
            column = table.column("text", text_column, usual=trained_on)
            return (values[column] for _, values in table)
        if not isinstance(given, Iterable):
            raise UserError(f"give a text or a list of texts, not {type(given).__name__}")
        return given

    def stream(self, texts: Any, text_column: str | None = None) -> Iterator[dict[str, Any]]:
        """Results in input order, in flat memory. An empty text gets the label None."""
        unread: Counter[str] = Counter()
        for chunk in in_chunks(map(_as_text, self._texts(texts, text_column))):
            cleaned = [clean_text(text, "the input") for text in chunk]
            unread["empty"] += cleaned.count("")
            logits = self._classifier.logits([text for text in cleaned if text], unread=unread)
            rows = iter(logits.softmax(-1).tolist())
            for text, filled in zip(chunk, cleaned, strict=True):
                p = dict(zip(self.run.labels, next(rows), strict=True)) if filled else {}
                yield {"text": text, "label": max(p, key=p.__getitem__, default=None), "probabilities": p}
        warn_of_unread(unread, self.run.base.name, self.run.max_length)
        if unread["empty"]:
            _log.warning(f"{unread['empty']:,} texts are empty and got no label")


def _as_text(text: Any) -> str:
    text = plain(text)
    if isinstance(text, tuple | list) and len(text) == 2:  # a text and its label, as `fit` takes them
        text = text[0]
    if not isinstance(text, str):
        raise UserError(f"a text must be a string, not {type(text).__name__}: give '' for a missing one")
    return str(text)
