"""Label texts with a trained run, judge it on labelled texts, or export it for transformers.

python predict.py --run out/nfl-cp "A slow movie, but a lovely one."
python predict.py --run out/nfl-cp --data new.csv --out labelled.csv
python predict.py --run out/nfl-cp --run out/finetune --data test.csv --evaluate
python predict.py --run out/nfl-cp --export my-model
"""

import argparse
import json
import os
import sys
from collections.abc import Iterable, Sequence
from itertools import chain, islice, takewhile, tee
from pathlib import Path
from typing import Any

from nflkit import cli
from nflkit.comparing.finished_runs import evaluate_runs
from nflkit.errors import UserError
from nflkit.predictor import Predictor
from nflkit.reports import metrics_tables
from nflkit.runs import open_run
from nflkit.runtime import Runtime
from nflkit.settings import FILE_SETTINGS, Settings, reading
from nflkit.tables.datasets import check_pairs
from nflkit.tables.prediction_files import output_form, save_predictions, write_predictions
from nflkit.tables.table import open_as_trained
from nflkit.terminal import log, printable


def make_parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="texts to label")
    parser.add_argument("--run", required=True, action="append", help="a run folder; --evaluate takes several")
    parser.add_argument("--data", metavar="FILE", help="label this file's texts")
    parser.add_argument("--out", type=Path, metavar="FILE", help="a .csv, .tsv or .jsonl with your columns, or .json")
    parser.add_argument("--json", action="store_true", help="print or write a JSON list")
    parser.add_argument("--threshold", metavar="LABEL=P", help="with two labels: give LABEL from this probability on")
    parser.add_argument("--evaluate", action="store_true", help="measure the run on the labelled rows of --data")
    parser.add_argument("--watch", **cli.MANY, metavar="FEATURE", help="with --evaluate: test these features too")
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="with --evaluate: also write a page")
    parser.add_argument("--export", metavar="FOLDER", help="write the model as transformers loads it")
    parser.add_file_flags()
    return parser


def evaluate(args: argparse.Namespace, form: Settings) -> None:
    runs = [open_run(folder) for folder in args.run]
    results = evaluate_runs(runs, form, Runtime(args.device, args.precision), args.threshold, args.report)
    if args.json:
        print(json.dumps(results, indent=2))
    elif len(runs) == 1:
        print(metrics_tables.describe(results[0], runs[0], by_class=True, by_threshold=True))
    else:
        print(metrics_tables.side_by_side(results, runs))


def label(args: argparse.Namespace, form: Settings) -> None:
    output = output_form(args.out, args.json, args.data) if args.out else ".json" if args.json else "lines"
    run, columns = open_run(args.run[-1]), ["text"]
    rows: Iterable[list[Any]] = [[text] for text in args.texts]
    texts: Iterable[Any] = args.texts
    if args.data:
        table, form = open_as_trained(args.data, form, run.settings)
        columns, text_columns = table.columns, table.text_columns(form)
        check_pairs(text_columns.second is not None, bool(run.sides), args.data)
        rows, copy = tee(values for _, values in table.typed_rows())
        texts = map(text_columns.read, copy)
    results = zip(rows, Predictor(run, args.device, args.precision, args.threshold).stream(texts), strict=True)
    if args.out:
        save_predictions(args.out, output, columns, results, run.labels)
        log.info(f"wrote {args.out}")
    else:
        first = list(islice(results, 1))  # a bad row early in the file should leave no half output
        wanted = takewhile(lambda _: cli.is_read(sys.stdout), chain(first, results))  # `| head` wants only a few
        write_predictions(sys.stdout, output, columns, wanted, run.labels)


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_intermixed_args(argv)
    with cli.as_script(parser):
        form = reading(**{name: getattr(args, name) for name in ("data", "watch", *FILE_SETTINGS)})
        if args.evaluate:
            if not args.data or args.texts or args.export or args.out:
                raise UserError("--evaluate needs --data FILE, and takes no texts, --export or --out")
            evaluate(args, form)
            return
        if args.watch or args.report:
            raise UserError(f"{'--watch' if args.watch else '--report'} goes with --evaluate")
        if len(args.run) > 1:
            log.warning(f"only --evaluate takes several runs, so this uses the last: {args.run[-1]}")
        if bool(args.texts) + bool(args.data) + bool(args.export) != 1:
            raise UserError("give one of: texts to label, --data FILE, --export FOLDER")
        if args.export and (args.out or args.threshold):
            raise UserError("--export names its own folder, and holds no threshold: leave out --out and --threshold")
        if len(args.texts) == 1 and os.path.isfile(args.texts[0]):
            log.warning(f"labelling the name {args.texts[0]!r} itself: for the file's texts, use --data")
        if args.export:
            open_run(args.run[-1]).export(args.export)
            loading = f'transformers.pipeline("text-classification", {json.dumps(args.export)}, truncation=True)'
            print(printable(f"wrote {args.export}: load it with {loading}"))
        else:
            label(args, form)


if __name__ == "__main__":
    main()
