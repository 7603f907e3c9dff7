"""Find the shortcuts in labelled texts, with no training, and those that a classifier relies on.

python audit.py tickets.csv --report audit.html
python audit.py tickets.csv --run out/finetune
python audit.py reviews.csv --classifier distilbert/distilbert-base-uncased-finetuned-sst-2-english
"""

import argparse
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nflkit import cli
from nflkit.errors import UserError
from nflkit.models.checkpoint import open_model
from nflkit.reports import audit_page, audit_summary, pages
from nflkit.runs import Run, open_run
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, FILE_SETTINGS, as_flags
from nflkit.shortcuts import classifiers, findings
from nflkit.tables.datasets import DEFAULT_PLANTS, FileFormat, can_be_read_again, load_examples, plant_specs
from nflkit.terminal import command
from nflkit.training.evaluation import open_as_trained

_log = logging.getLogger("nfl")


def make_parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    add = parser.add_argument
    add("data", metavar="FILE|NAME", help="a labelled file, or a data set that train.py knows")
    audited = parser.add_mutually_exclusive_group().add_argument
    audited("--run", help="also measure what this run relies on")
    audited("--classifier", metavar="NAME|FOLDER", help="the same for any text classifier that transformers loads")
    add("--model", metavar="NAME|FOLDER", help=f"whose embeddings say what a word means (default: {DEFAULT_MODEL})")
    add("--plant", nargs="+", metavar="WORD=LABEL[:SHARE]", help="plant words first, as train.py does")
    add("--seed", type=int, default=0, metavar="N", help="decides which rows are drawn and planted (default: 0)")
    add("--min-count", type=int, default=5, metavar="N", help="skip features in fewer rows (default: 5)")
    add("--ignore-column", nargs="+", metavar="NAME", help="leave these other columns of the file out of the audit")
    add("--top", type=int, default=20, metavar="N", help="how many suspects to show (default: 20)")
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--report", type=Path, metavar="FILE.html", help="also write a page that shows each feature in your rows")
    parser.add_file_flags()
    return parser


def _training_flags(args: argparse.Namespace, run: Run | None, form: FileFormat) -> list[object]:
    """train.py's flags for the audited rows, and for the audit's model if that is one that can be trained."""
    given = (
        {"data": args.data}
        | {name: getattr(form, name) for name in FILE_SETTINGS}
        | {"plant": args.plant, "seed": args.seed}
    )
    with suppress(UserError):
        model = run.base.name if run else args.model
        if model and model != DEFAULT_MODEL and open_model(model):
            given["model"] = model
    return as_flags({name: value for name, value in given.items() if value})


def run_command(args: argparse.Namespace) -> None:
    """What audit.py and `neighbors.py --detect --data` both do. The second has no --classifier or --report."""
    name, page = getattr(args, "classifier", None), getattr(args, "report", None)
    if page:
        pages.check_target(page, "audit")
    run, runtime = open_run(args.run) if args.run else None, Runtime(args.device, args.precision)
    source, form = args.data, FileFormat.of(args)
    if run and source not in DEFAULT_PLANTS:
        source, form = open_as_trained(source, form, run)
    dataset = load_examples(source, form, max(0, args.seed))
    dataset = findings.without_columns(dataset, getattr(args, "ignore_column", None) or ())
    classifier = None
    if run or name:
        classifier = classifiers.of_run(run, runtime) if run else classifiers.of_transformers(str(name), runtime)
    specs, top = plant_specs(args.data, args.plant), 20 if args.top is None else args.top
    embeddings = findings.choose_embeddings(args.model, run)
    report = findings.audit(dataset, specs, embeddings, classifier, top, args.min_count, args.seed)

    advice, flags = audit_summary.next_step(report)
    next_command = command("train", *_training_flags(args, run, form), *flags) if can_be_read_again(args.data) else ""
    if page:
        audit_page.write(page, report, args.data, advice, next_command)
        _log.info(f"wrote {page}")
    print(json.dumps(report.findings, indent=2) if args.json else audit_summary.describe(report, advice, next_command))


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_args(argv)
    with cli.as_script(parser):
        run_command(args)


if __name__ == "__main__":
    main()
