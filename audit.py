"""Find the shortcuts in labelled texts, with no training, and those that a classifier relies on.

python audit.py tickets.csv --production recent.csv --report audit.html
python audit.py tickets.csv --run out/finetune
python audit.py reviews.csv --classifier distilbert/distilbert-base-uncased-finetuned-sst-2-english
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nflkit import cli, data, flags
from nflkit.errors import UserError
from nflkit.models.checkpoint import open_model
from nflkit.models.embeddings import embeddings_of, open_embeddings
from nflkit.reports import audit_page, audit_summary, pages
from nflkit.reports.training_summary import data_flags
from nflkit.runs import Run, as_run
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, Settings, as_flags, reading
from nflkit.shortcuts import classifiers, findings
from nflkit.shortcuts.headline import headline
from nflkit.tables import datasets
from nflkit.tables.columns import column_values, plain_name
from nflkit.tables.table import Held, open_as_trained
from nflkit.terminal import command, log


def examine(
    settings: Settings,
    runtime: Runtime,
    run: Run | str | Path | None = None,
    classifier: Any = None,
    top: int = 20,
    min_count: int = 5,
    ignore_column: Sequence[str] = (),
    report: str | Path | None = None,
) -> tuple[list[dict[str, Any]], str]:
    """The findings as --json has them, and as the terminal shows them. `settings` says which rows to read."""
    if top < 1 or min_count < 0:
        raise UserError("--top must be 1 or more, and --min-count 0 or more")
    if report:
        pages.check_target(Path(report), "audit")
    run, form = as_run(run) if run else None, settings
    if run and settings.data not in datasets.DEFAULT_PLANTS:
        table, form = open_as_trained(settings.data, settings, run.settings)
        form = replace(form, data=Held.of(table))
    dataset = datasets.with_production(datasets.load_examples(form), form)
    examples = data.plant(dataset.train, datasets.parse_plants(form, dataset.labels), form.seed)
    for name in ignore_column:
        column_values(examples, name, must_exist=True)
        examples = [
            replace(e, columns={k: v for k, v in e.columns.items() if plain_name(k) != plain_name(name)})
            for e in examples
        ]
    planted = " ".join(datasets.plant_specs(form))
    log.info(f"auditing {len(examples):,} rows" + (f", with {planted} planted" if planted else ""))

    audited = None
    if run:
        datasets.check_pairs(bool(dataset.sides), bool(run.sides), form.data)
        audited = classifiers.of_run(run, runtime)
    elif callable(classifier):
        audited = classifiers.of_function(classifier, dataset.labels, examples[0].input)
    elif classifier:
        audited = classifiers.of_transformers(str(classifier), runtime)
    embeddings = embeddings_of(run.base) if run and "model" not in form.given else open_embeddings(form.model)
    found = findings.report(examples, dataset, embeddings, audited, top, min_count)

    sentences, (advice, method) = headline(found), audit_summary.next_step(found)
    next_command = _training_command(settings, run, method)
    if report:
        audit_page.write(Path(report), found, form.data, sentences, advice, next_command)
    return found.findings, audit_summary.describe(found, sentences, advice, next_command)


def _training_command(settings: Settings, run: Run | None, method: list[str]) -> str:
    """It trains on the audited rows, or on the audited run's own. It has the audit's model, if that can be trained."""
    given = {name: getattr(settings, name) for name in sorted(settings.given - {"method", "model"})}
    if run:
        trained = replace(run.settings, production=settings.production or run.settings.production, watch=())
        return (
            command("train", *data_flags(replace(run, settings=trained)), *method)
            if datasets.can_be_read_again(trained)
            else ""
        )
    with suppress(UserError):
        if settings.model != DEFAULT_MODEL and open_model(settings.model):
            given["model"] = settings.model
    return command("train", *as_flags(given), *method) if datasets.can_be_read_again(settings) else ""


def make_parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    add = parser.add_argument
    add("data", metavar="FILE|NAME", help="a labelled file, or a data set that train.py knows")
    add("--production", **cli.MANY, metavar="FILE", help="texts that the model will meet, with labels or without")
    audited = parser.add_mutually_exclusive_group().add_argument
    audited("--run", help="also measure what this run relies on")
    audited("--classifier", metavar="NAME|FOLDER", help="the same for any text classifier that transformers loads")
    add("--model", metavar="NAME|FOLDER", help=f"whose embeddings say what a word means (default: {DEFAULT_MODEL})")
    add("--plant", **cli.MANY, metavar="WORD=LABEL[:SHARE]", help="plant words first, as train.py does")
    add("--seed", type=int, metavar="N", help="decides which rows are drawn and planted (default: 0)")
    add("--min-count", type=int, default=5, metavar="N", help="skip features in fewer rows (default: 5)")
    add("--ignore-column", **cli.MANY, metavar="NAME", help="leave these other columns of the file out of the audit")
    add("--top", type=int, default=20, metavar="N", help="how many suspects to show (default: 20)")
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--report", type=Path, metavar="FILE.html", help="also write a page that shows each feature in your rows")
    parser.add_file_flags()
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    given = parser.given(argv)
    with cli.as_script(parser):
        runtime, as_json = flags.take_runtime(given), given.pop("json", False)
        own = {
            name: given.pop(name)
            for name in ("run", "classifier", "top", "min_count", "ignore_column", "report")
            if name in given
        }
        found, summary = examine(reading(**given), runtime, **own)
        print(json.dumps(found, indent=2) if as_json else summary)


if __name__ == "__main__":
    main()
