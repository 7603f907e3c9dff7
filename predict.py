"""Label texts with a trained run, or export it for transformers.

python predict.py --run out/nfl-cp "A slow movie, but a lovely one."
python predict.py --run out/nfl-cp --data new.csv --out labelled.csv
python predict.py --run out/nfl-cp --export my-model
"""

import csv
import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, TextIO

import cli
from data import tokenize
from errors import UserError
from readers import Table, clean_text
from runs import atomic, open_run
from runtime import Runtime

_TEXTS_AT_ONCE = 1024
_log = logging.getLogger("nfl")


class Predictor:
    """A run, ready to label texts. Each result has `text`, `label` and `probabilities`."""

    def __init__(self, run: str | Path, device: str = "auto", precision: str = "auto") -> None:
        self._runtime, self.run = Runtime(device, precision), open_run(run)
        model = self.run.classifier()
        model.encoder.requires_grad_(False)
        self._model = self._runtime.place(model)

    def __call__(self, texts: str | Iterable[str]) -> list[dict[str, Any]]:
        return list(self.stream([texts] if isinstance(texts, str) else texts))

    def stream(self, texts: Iterable[str]) -> Iterator[dict[str, Any]]:
        """Results in input order, in flat memory. An empty text gets the label None."""
        labels, source = self.run.labels, iter(texts)
        truncated = empty = 0
        while chunk := list(islice(source, _TEXTS_AT_ONCE)):
            if odd := [text for text in chunk if not isinstance(text, str)]:
                raise UserError(f"a text must be a string, not {type(odd[0]).__name__}: give '' for a missing one")
            cleaned = [clean_text(text, "the input") for text in chunk]
            tokens, cut = tokenize(self.run.base.tokenizer, [text for text in cleaned if text], self.run.max_length)
            truncated, empty = truncated + cut, empty + len(chunk) - len(tokens)
            rows = iter(self._runtime.map_texts(self._model, tokens).softmax(-1).tolist() if tokens else [])
            for text, filled in zip(chunk, cleaned, strict=True):
                p = dict(zip(labels, next(rows), strict=True)) if filled else {}
                yield {"text": text, "label": max(p, key=p.__getitem__, default=None), "probabilities": p}
        if truncated:
            _log.warning(f"{truncated:,} texts were truncated to {self.run.max_length} tokens")
        if empty:
            _log.warning(f"{empty:,} texts are empty and got no label")


def _as_text(value: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    number = re.fullmatch(r"\s*[+-]?\d*[.,]?\d+([eE][+-]?\d+)?\s*", value)
    return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) and not number else value


def _write(
    file: TextIO, form: str, columns: list[str], rows: Iterable[tuple[list[str], dict[str, Any]]], labels: list[str]
) -> None:
    """Each row is the user's values and their result."""
    if form == ".jsonl":
        file.writelines(json.dumps(r | {"columns": dict(zip(columns, v, strict=True))}) + "\n" for v, r in rows)
    elif form == ".json":
        file.write("[")
        file.writelines(f"{',' * (i > 0)}\n  {json.dumps(result)}" for i, (_, result) in enumerate(rows))
        file.write("\n]\n")
    elif form == "lines":
        for _, r in rows:
            label = f"{r['label']}  {r['probabilities'][r['label']]:.3f}" if r["label"] else "(no text)"
            print(cli.printable(f"{label}  {r['text']}"), file=file)
    else:
        added = ["predicted_label", *(f"probability_{label}" for label in labels)]
        while not set(added).isdisjoint(columns):  # the file has been through here before
            added = [f"new_{name}" for name in added]
        writer = csv.writer(file, delimiter="\t" if form == ".tsv" else ",")
        writer.writerow(map(_as_text, columns + added))
        for values, r in rows:
            probabilities = [f"{p:.6f}" for p in r["probabilities"].values()] or [""] * len(labels)
            writer.writerow([*map(_as_text, [*values, r["label"] or ""]), *probabilities])


def _output_form(out: Path, as_json: bool, source: str | None) -> str:
    """The format to write, once it is sure that nothing but earlier predictions would be replaced."""
    form = out.suffix.lower()
    if as_json and form not in (".csv", ".tsv"):
        form = ".json"
    elif as_json or form not in (".csv", ".tsv", ".json", ".jsonl"):
        raise UserError(
            f"--out {out}: give a name that ends in {'.json' if as_json else '.csv, .tsv, .json or .jsonl'}"
        )
    if out.exists():
        if not out.is_file() or (source and os.path.exists(source) and out.samefile(source)):
            raise UserError(f"--out would replace {out}, which is --data or no ordinary file: choose another name")
        with out.open("rb") as file:
            first = file.readline() + file.readline()
        if first.strip(b"[]\r\n") and b"predicted_label" not in first and b'"probabilities"' not in first:
            raise UserError(f"--out would replace {out}, which holds no predictions: delete it, or choose another name")
    return form


def _parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="texts to label")
    parser.add_argument("--run", required=True, help="a run folder that train.py wrote")
    parser.add_argument("--data", metavar="FILE", help="label this file's texts")
    parser.add_argument("--out", type=Path, metavar="FILE", help="a .csv, .tsv or .jsonl with your columns, or .json")
    parser.add_argument("--json", action="store_true", help="print or write a JSON list")
    parser.add_argument("--export", metavar="FOLDER", help="write the model as transformers loads it")
    parser.add_file_flags(labels=False)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    with cli.reporting(parser):
        if bool(args.texts) + bool(args.data) + bool(args.export) != 1:
            raise UserError("give one of: texts to label, --data FILE, --export FOLDER")
        if args.export and args.out:
            raise UserError("--export names its own folder: leave out --out")
        if len(args.texts) == 1 and os.path.isfile(args.texts[0]):
            _log.warning(f"labelling the name {args.texts[0]!r} itself: for the file's texts, use --data")
        if args.export:
            open_run(args.run).export(args.export)
            loading = f'transformers.pipeline("text-classification", {json.dumps(args.export)}, truncation=True)'
            print(cli.printable(f"wrote {args.export}: load it with {loading}"))
            return
        form = _output_form(args.out, args.json, args.data) if args.out else ".json" if args.json else "lines"

        columns, at = ["text"], 0
        rows: Iterable[list[str]] = ([text] for text in args.texts)
        if args.data:
            trained_on = open_run(args.run).settings.text_column
            table = Table(args.data, args.encoding, args.text_column or trained_on)
            columns, at = table.columns, table.column("text", args.text_column, usual=trained_on)
            rows = (values for _, values in table)
        predictor = Predictor(args.run, args.device, args.precision)
        rows, copy = tee(rows)
        results = zip(rows, predictor.stream(values[at] for values in copy), strict=True)
        if not args.out:
            first = list(islice(results, 1))  # a bad row early in the file should leave no half output
            _write(sys.stdout, form, columns, chain(first, results), predictor.run.labels)
            return
        encoding = "utf-8-sig" if form in (".csv", ".tsv") else "utf-8"  # Excel needs the mark
        with atomic(args.out.resolve()) as path, path.open("w", encoding=encoding, newline="") as file:
            _write(file, form, columns, results, predictor.run.labels)
        _log.info(f"wrote {args.out}")


if __name__ == "__main__":
    main()
