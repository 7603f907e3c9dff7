"""Labelling texts with a finished run."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nflkit.errors import UserError
from nflkit.in_memory import as_table, is_table
from nflkit.readers import Table
from nflkit.runs import Run, as_run
from nflkit.runtime import Runtime
from nflkit.text import clean_text
from nflkit.tokenization import count_unknown, in_chunks, tokenize

_log = logging.getLogger("nfl")


class Predictor:
    """A run, ready to label texts. Each result has `text`, `label` and `probabilities`."""

    def __init__(self, run: Run | str | Path, device: str = "auto", precision: str = "auto") -> None:
        self._runtime, self.run = Runtime(device, precision), as_run(run)
        model = self.run.classifier()
        model.encoder.requires_grad_(False)
        self._model = self._runtime.place(model)

    def __call__(self, texts: Any, text_column: str | None = None) -> list[dict[str, Any]]:
        """Label a text, an iterable of texts, or the text column of a DataFrame, of a dict or of a file's Path."""
        return list(self.stream(texts, text_column))

    def _texts(self, given: Any, text_column: str | None) -> Iterable[Any]:
        if isinstance(given, str):
            return [given]
        if hasattr(given, "isna") and not is_table(given):  # a pandas Series, which may have missing values
            given, text_column = {"text": given}, None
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
        labels, tokenizer = self.run.labels, self.run.base.tokenizer
        truncated = empty = unknown = 0
        for chunk in in_chunks(map(_as_text, self._texts(texts, text_column))):
            cleaned = [clean_text(text, "the input") for text in chunk]
            tokens, cut = tokenize(tokenizer, [text for text in cleaned if text], self.run.max_length)
            truncated, empty = truncated + cut, empty + len(chunk) - len(tokens)
            unknown += count_unknown(tokenizer, tokens)
            rows = iter(self._runtime.map_texts(self._model, tokens).softmax(-1).tolist() if tokens else [])
            for text, filled in zip(chunk, cleaned, strict=True):
                p = dict(zip(labels, next(rows), strict=True)) if filled else {}
                yield {"text": text, "label": max(p, key=p.__getitem__, default=None), "probabilities": p}
        if truncated:
            _log.warning(f"{truncated:,} texts were truncated to {self.run.max_length} tokens")
        if empty:
            _log.warning(f"{empty:,} texts are empty and got no label")
        if unknown:
            _log.warning(
                f"{unknown:,} texts have only tokens that {self.run.base.name} does not know, so their labels mean"
                " nothing: train from a model that reads their alphabet"
            )


def _as_text(text: Any) -> str:
    if not isinstance(text, str):
        raise UserError(f"a text must be a string, not {type(text).__name__}: give '' for a missing one")
    return text
