"""Label texts with a trained run, judge it on labelled texts, or export it for transformers.

python predict.py --run out/nfl-cp "A slow movie, but a lovely one."
python predict.py --run out/nfl-cp --data new.csv --out labelled.csv
python predict.py --run out/old --run out/new --data test.csv --evaluate
python predict.py --run out/nfl-cp --export my-model
"""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from itertools import chain, islice, takewhile, tee
from pathlib import Path
from typing import Any

from nflkit.commands import cli, flags
from nflkit.comparing.finished_runs import Evaluated, TestFile, evaluate_runs
from nflkit.errors import UserError
from nflkit.predict import Predictor, open_texts
from nflkit.recipe import Shortcuts, part_of, spellings
from nflkit.reports import pages
from nflkit.reports.blocks import in_terminal
from nflkit.rows.dataset import Splitting
from nflkit.rows.sources import Tables
from nflkit.storage.prediction import parse_threshold
from nflkit.storage.run import Run, open_run_or_classifier
from nflkit.tables.prediction_files import output_form, save_predictions, write_predictions
from nflkit.tables.reading import Reading
from nflkit.terminal import log
from nflkit.train import printable


def make_parser() -> flags.Parser:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    add("texts", nargs="*", metavar="TEXT", help="texts to label; for a model of pairs, the two texts of one")
    add("--run", "--classifier", action="append", help="a run, or a transformers classifier; --evaluate takes several")
    add("--data", metavar="FILE", help="label this file's texts")
    add("--out", type=Path, metavar="FILE", help="a .csv, .tsv or .jsonl with your columns, or .json")
    add("--json", action="store_true", help="print or write a JSON list")
    add(
        "--threshold",
        metavar="LABEL=P",
        help="with two labels: give LABEL from this probability on.\n"
        "With --evaluate, LABEL@P finds the threshold for a precision of P",
    )
    add("--evaluate", action="store_true", help="judge each run on the labelled rows of --data")
    add("--watch", **flags.MANY, metavar="FEATURE", help="with --evaluate: test these features too")
    add("--report", type=Path, metavar="FILE.html", help="with --evaluate: also write a page")
    add("--export", metavar="FOLDER", help="write the model as transformers loads it")
    flags.add_reading(parser)
    return parser


def evaluate(runs: Sequence[Run], given: dict[str, Any], tables: Tables) -> Evaluated:
    if report := given.get("report"):
        pages.check_target(Path(report))
    runtime = flags.take_runtime(given)
    file = TestFile(given["data"], part_of(Reading, given), part_of(Splitting, given), tables)
    watch = spellings(part_of(Shortcuts, given).watch, "--watch")
    evaluated = evaluate_runs(runs, file, watch, given.get("threshold"), runtime)
    if report:
        evaluated.comparison.write_report(report)
    return evaluated


def label(run: Run, given: dict[str, Any]) -> None:
    out: Path | None = given.get("out")
    output = ".json" if "json" in given else "lines"
    if out:
        output = output_form(out, "json" in given, given.get("data"))
    texts: Iterable[Any] = given.get("texts", [])
    columns = ["text"]
    rows: Iterable[list[Any]] = [[text] for text in texts]
    if "data" in given:
        table, text_columns = open_texts(given["data"], part_of(Reading, given), run)
        columns = table.columns
        rows, copy = tee(values for _, values in table.typed_rows())
        texts = map(text_columns.read, copy)
    elif run.sides:
        if len(given["texts"]) != 2:
            raise UserError("the model takes pairs of texts: give the two texts of one, or a file with --data")
        columns = ["text", "text_pair"]
        rows = [given["texts"]]
        texts = [tuple(given["texts"])]
    predictor = Predictor(run, given["device"], given["precision"], given.get("threshold"))
    results = zip(rows, predictor.stream(texts), strict=True)
    if out:
        threshold = parse_threshold(given.get("threshold"), run.labels)
        named = (run.labels[threshold.label], threshold.value) if threshold else None
        save_predictions(out, output, columns, results, run.labels, named)
        log.info(f"wrote {out}")
    else:
        first = list(islice(results, 1))  # a bad row early in the file should leave no half output
        wanted = takewhile(lambda _: cli.is_read(sys.stdout), chain(first, results))  # `| head` wants only a few
        write_predictions(sys.stdout, output, columns, wanted, run.labels)


def export(run: Run, folder: str) -> None:
    run.export(folder)
    loading = f'transformers.pipeline("text-classification", {json.dumps(folder)}, truncation=True)'
    print(printable(f"wrote {folder}: load it with {loading}"))
    if run.sides:
        print('Give it each pair as {"text": a, "text_pair": b}. It would take a list of two texts for two rows.')


def check_flags(given: dict[str, Any]) -> None:
    tasks = {"texts", "data", "export"} & given.keys()
    if "run" not in given:
        raise UserError("give a --run")
    if "evaluate" in given:
        if tasks != {"data"} or "out" in given:
            raise UserError("--evaluate needs --data FILE, and takes no texts, --export or --out")
        return
    for name in {"watch", "report", "group_column", "split_column"} & given.keys():
        raise UserError(f"--{name.replace('_', '-')} goes with --evaluate")
    if len(tasks) != 1:
        raise UserError("give one of: texts to label, --data FILE, --export FOLDER")
    if "export" in given and {"out", "threshold"} & given.keys():
        raise UserError("--export names its own folder, and holds no threshold: leave out --out and --threshold")
    if len(given["run"]) > 1:
        log.warning(f"only --evaluate takes several runs, so this uses the last: {given['run'][-1]}")
    if len(given.get("texts", ())) == 1 and os.path.isfile(given["texts"][0]):
        log.warning(f"labelling the name {given['texts'][0]!r} itself: for the file's texts, use --data")


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    given = parser.given(argv)
    with cli.as_script(parser):
        check_flags(given)
        if "evaluate" in given:
            evaluated = evaluate([open_run_or_classifier(name) for name in given["run"]], given, Tables())
            if "json" in given:
                log.info(" ".join(evaluated.comparison.verdict))
            print(json.dumps(evaluated.evaluations, indent=2) if "json" in given else in_terminal(evaluated.blocks))
        elif "export" in given:
            export(open_run_or_classifier(given["run"][-1]), given["export"])
        else:
            label(open_run_or_classifier(given["run"][-1]), given)
