"""Label texts with a trained run, judge it on labelled texts, or export it for transformers.

python predict.py --run out/nfl-cp "A slow movie, but a lovely one."
python predict.py --run out/nfl-cp --data new.csv --out labelled.csv
python predict.py --run out/nfl-cp --run out/finetune --data test.csv --evaluate
python predict.py --run out/nfl-cp --export my-model
"""

import argparse
import json
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from itertools import chain, islice, takewhile, tee
from pathlib import Path
from typing import Any

from nflkit import cli
from nflkit.cli import is_read
from nflkit.errors import UserError
from nflkit.predictor import Predictor
from nflkit.reports import metrics_tables, pages
from nflkit.reports.comparison import Evaluation, write_report
from nflkit.runs import Run, open_run
from nflkit.runtime import Runtime
from nflkit.shortcuts.features import parse_feature
from nflkit.tables.datasets import FileFormat
from nflkit.tables.prediction_files import output_form, save_predictions, write_predictions
from nflkit.tables.table import Table, cell
from nflkit.terminal import printable
from nflkit.text import clean_spelling
from nflkit.training.evaluation import evaluate, read_test_rows

_log = logging.getLogger("nfl")


def make_parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="texts to label")
    parser.add_argument("--run", required=True, action="append", help="a run folder; --evaluate takes several")
    parser.add_argument("--data", metavar="FILE", help="label this file's texts")
    parser.add_argument("--out", type=Path, metavar="FILE", help="a .csv, .tsv or .jsonl with your columns, or .json")
    parser.add_argument("--json", action="store_true", help="print or write a JSON list")
    parser.add_argument("--evaluate", action="store_true", help="measure the run on the labelled rows of --data")
    parser.add_argument("--watch", nargs="+", metavar="FEATURE", help="with --evaluate: test these features too")
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="with --evaluate: also write a page")
    parser.add_argument("--export", metavar="FOLDER", help="write the model as transformers loads it")
    parser.add_file_flags()
    return parser


def evaluations(
    runs: Sequence[Run], source: str | Table, form: FileFormat, watch: Sequence[str], runtime: Runtime
) -> list[Evaluation]:
    watch = [clean_spelling(spelling, "--watch") for spelling in watch]
    for spelling in watch:
        parse_feature(spelling)  # a mistake should not wait for the predictions
    found, name = [], str(source.path) if isinstance(source, Table) else source
    for run, test in zip(runs, read_test_rows(source, form, runs), strict=True):
        metrics, for_page = evaluate(run, test, runtime, watch, beside=runs)
        found.append(Evaluation({"run": str(run.folder)} | metrics, name, for_page))
    return found


def evaluate_runs(args: argparse.Namespace) -> None:
    runs, runtime = [open_run(folder) for folder in args.run], Runtime(args.device, args.precision)
    if args.report:
        pages.check_target(args.report)
    results = evaluations(runs, args.data, FileFormat.of(args), args.watch or (), runtime)
    if args.json:
        print(json.dumps(results, indent=2))
    elif len(runs) == 1:
        print(metrics_tables.describe(results[0], runs[0], by_class=True))
    else:
        print(metrics_tables.side_by_side(results, runs))
    if args.report:
        write_report(args.report, results)
        _log.info(f"wrote {args.report}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_intermixed_args(argv)
    with cli.as_script(parser):
        if args.evaluate:
            if not args.data or args.texts or args.export or args.out:
                raise UserError("--evaluate needs --data FILE, and takes no texts, --export or --out")
            evaluate_runs(args)
            return
        if args.watch or args.report:
            raise UserError(f"{'--watch' if args.watch else '--report'} goes with --evaluate")
        if len(args.run) > 1:
            _log.warning(f"only --evaluate takes several runs, so this uses the last: {args.run[-1]}")
        args.run = args.run[-1]
        if bool(args.texts) + bool(args.data) + bool(args.export) != 1:
            raise UserError("give one of: texts to label, --data FILE, --export FOLDER")
        if args.export and args.out:
            raise UserError("--export names its own folder: leave out --out")
        if len(args.texts) == 1 and os.path.isfile(args.texts[0]):
            _log.warning(f"labelling the name {args.texts[0]!r} itself: for the file's texts, use --data")
        if args.export:
            open_run(args.run).export(args.export)
            loading = f'transformers.pipeline("text-classification", {json.dumps(args.export)}, truncation=True)'
            print(printable(f"wrote {args.export}: load it with {loading}"))
            return
        form = output_form(args.out, args.json, args.data) if args.out else ".json" if args.json else "lines"

        columns, at = ["text"], 0
        rows: Iterable[list[Any]] = ([text] for text in args.texts)
        if args.data:
            settings = open_run(args.run).settings  # a column's number is no name, nor its name a number
            trained_on = settings.text_column if settings.no_header == args.no_header else None
            table = Table(args.data, args.encoding, args.text_column or trained_on, args.no_header)
            columns, at = table.columns, table.column("text", args.text_column, usual=trained_on)
            rows = (values for _, values in table.typed_rows())
        predictor = Predictor(args.run, args.device, args.precision)
        rows, copy = tee(rows)
        results = zip(rows, predictor.stream(cell(values[at]) for values in copy), strict=True)
        if not args.out:
            first = list(islice(results, 1))  # a bad row early in the file should leave no half output
            wanted = takewhile(lambda _: is_read(sys.stdout), chain(first, results))  # `| head` wants only a few
            write_predictions(sys.stdout, form, columns, wanted, predictor.run.labels)
            return
        save_predictions(args.out, form, columns, results, predictor.run.labels)
        _log.info(f"wrote {args.out}")


if __name__ == "__main__":
    main()
