"""Find the shortcuts in labelled texts, with no training, and draw production rows to label.

python audit.py tickets.csv --production recent.csv --report audit.html --to-label sheet.csv
python audit.py tickets.csv --run out/finetune
python audit.py reviews.csv --classifier distilbert/distilbert-base-uncased-finetuned-sst-2-english
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from nflkit.commands import cli, flags
from nflkit.encoder import DEFAULT_MODEL
from nflkit.errors import UserError
from nflkit.models.checkpoint import open_model
from nflkit.models.embeddings import embeddings_of, open_embeddings
from nflkit.recipe import Recipe, as_flags, make_recipe, names_of, part_of
from nflkit.reports import audit_sentences, audit_summary, next_commands, pages
from nflkit.reports.audit_json import as_json
from nflkit.reports.blocks import Block, Command, Text, in_terminal
from nflkit.reports.words import labels_named
from nflkit.rows import sheet
from nflkit.rows.dataset import Dataset, Earlier, load_dataset
from nflkit.rows.row import Row, column_values
from nflkit.rows.sources import Tables
from nflkit.runtime import Runtime
from nflkit.shortcuts import classifiers, data_audit, findings
from nflkit.shortcuts.classifiers import Audited
from nflkit.shortcuts.findings import Report
from nflkit.storage.run import Run, as_run, open_run_or_classifier
from nflkit.tables.columns import plain_name
from nflkit.tables.reading import each
from nflkit.terminal import command, log
from nflkit.training.preparation import planted

_NO_COMMAND = "(No command is shown, as the data cannot be named in one. Save them in a file with a plain name.)"


@dataclass(frozen=True)
class Options:
    """The flags that are the audit's own."""

    top: Annotated[int, Meta(ge=1)] = 20
    min_count: Annotated[int, Meta(ge=0)] = 5
    ignore_column: tuple[str, ...] = ()
    report: str | None = None
    to_label: str | None = None
    count: Annotated[int, Meta(ge=1)] = 100


def examine(given: dict[str, Any], runtime: Runtime, tables: Tables) -> tuple[list[dict[str, Any]], str]:
    """The findings as --json has them, and as the terminal shows them."""
    options = part_of(Options, given)
    _check(options, given)
    classifier = given.pop("classifier", None)
    run = as_run(given.pop("run"), open_run_or_classifier) if "run" in given else None
    asked = make_recipe("finetune", **{name: value for name, value in given.items() if name not in names_of(Options)})
    recipe = asked
    if run and "data" not in given:
        reading = asked.reading.without_repeated_label(run.record.columns.label)
        recipe = replace(asked.changed(data=None), reading=reading)
    dataset = _load(recipe, run, tables, knows_learnt_rows=bool(options.to_label))
    to_label = sheet.draw(dataset, options.count, recipe.hyper.seed) if options.to_label else []

    report = None
    if dataset.train:
        rows = _without_columns(planted(dataset.train, recipe, dataset.labels), options.ignore_column)
        log.info(
            f"auditing {len(rows):,} rows" + (f", with {' '.join(recipe.plants)} planted" if recipe.plants else "")
        )
        audited = _audited(run, classifier, dataset, runtime)
        embeddings = embeddings_of(run.base) if run and "model" not in given else open_embeddings(recipe.model.model)
        found = data_audit.audit(rows, dataset, embeddings, runtime, options.min_count)
        report = findings.report(found, embeddings, audited, options.top)
        for note in audit_sentences.notes(found) + audit_sentences.limits(found):
            log.warning(note)
    if options.to_label:
        sheet.write(Path(options.to_label), dataset, to_label)
    steps = _next_steps(report, recipe, run, dataset, options.to_label)
    if report is None:
        return [], in_terminal(steps)
    if options.report:
        audit_summary.write_page(Path(options.report), report, recipe.sources.title, steps)
    return as_json(report), audit_summary.describe(report, steps)


def _check(options: Options, given: dict[str, Any]) -> None:
    if "run" in given and "classifier" in given:
        raise UserError("give either --run or --classifier, not both")
    if "data" not in given and not (options.to_label and "run" in given and not options.report):
        raise UserError("give a labelled file, or the name of a data set")
    if "count" in given and not options.to_label:
        raise UserError("--count goes with --to-label")
    if options.to_label:
        if "production" not in given:
            raise UserError("--to-label draws its rows from --production: add that file")
        sheet.check_target(Path(options.to_label))
    if options.report:
        pages.check_target(Path(options.report), "audit")


def _load(recipe: Recipe, run: Run | None, tables: Tables, knows_learnt_rows: bool) -> Dataset:
    """With a run, a file is read by that run's columns, if it has them and no flag names others."""
    sources, reading = recipe.sources, recipe.reading
    earlier = Earlier()
    if run and not sources.data:
        earlier = run.as_earlier(run.memory())
    elif run:
        earlier = Earlier(fingerprints=run.memory().fingerprints if knows_learnt_rows else ())
    if run and sources.data and not sources.is_named:
        own = reading.of_file(sources.data, sources.files, is_main=True)
        table = tables.open(sources.data, own, True, run.record.task)
        trained = run.record.columns
        wanted = {"text_column": trained.text, "pair_column": each(trained.pair), "label_column": each(trained.label)}
        for flag, names in wanted.items():
            if not getattr(own, flag) and names and all(map(table.find, names)) and not table.is_of_lists:
                reading = replace(reading, **{flag: (*each(getattr(reading, flag)), *names)})  # type: ignore[arg-type]
        if trained.text and not trained.pair and not own.pair_column and all(map(table.find, trained.text)):
            reading = replace(reading, pair_column=(*each(reading.pair_column), "none"))
        reading = replace(reading, labels_are_classes=reading.labels_are_classes or run.record.task.labels_are_classes)
    return load_dataset(sources, reading, recipe.splitting, recipe.hyper.seed, tables, earlier)


def _without_columns(rows: list[Row], names: Sequence[str]) -> list[Row]:
    for name in names:
        column_values(rows, name, must_exist=True)
        rows = [
            replace(
                row, columns={key: value for key, value in row.columns.items() if plain_name(key) != plain_name(name)}
            )
            for row in rows
        ]
    return rows


def _audited(run: Run | None, classifier: Any, dataset: Dataset, runtime: Runtime) -> Audited | None:
    if run:
        run.check_pairs(bool(dataset.task.sides), "the audited file")
        return classifiers.of_run(run, runtime)
    if callable(classifier):
        return classifiers.of_function(classifier, dataset.labels, dataset.train[0].input)
    return classifiers.of_transformers(str(classifier), runtime) if classifier else None


def _next_steps(
    report: Report | None, recipe: Recipe, run: Run | None, dataset: Dataset, new_sheet: str | None
) -> list[Block]:
    steps: list[Block] = []
    if new_sheet:
        recipe = recipe.changed(production=(*each(recipe.sources.production), new_sheet))
        steps.append(Text([f"Fill in the labels of {new_sheet}."]))
    elif dataset.production and not dataset.labelled_production:
        drawing = next_commands.draw_sheet(recipe, next_commands.free_sheet())
        advice = "Labels usually gain more than any method. To draw 100 production rows to label:"
        steps.append(Command(advice, drawing))
    if report is None or (run and new_sheet):
        return [*steps, Command("And then go on:", next_commands.go_on(run, recipe) if run else "")]

    # Of the features that only the user can judge, a column names groups best, and then themes do.
    questions = [one.word for one in report.questions if one.kind != "theme"][:1] or [
        one.word for one in report.questions
    ]
    features = [suspect.word for suspect in report.shortcuts]
    advice = "To train without what was found, and to test that this worked:"
    if questions and features:
        advice = f"If the labels do not mean {labels_named(questions)}, add that to --debias. {advice}"
    elif questions:
        features = questions
        advice = "If it is what the labels mean, debiasing it would do harm. If it is only where the rows came from:"
    elif not features:
        advice = "No shortcut found, so train as usual:"
        if run:
            return steps
    training = _training_command(recipe, run, ["--method", "finetune", *(["--debias", *features] if features else [])])
    return [*steps, Command(advice, training) if training else Text([advice, _NO_COMMAND])]


def _training_command(recipe: Recipe, run: Run | None, method: list[str]) -> str:
    """It trains on the audited rows, or on the audited run's own. It has the audit's model, if that can be trained."""
    if run and (run.recipe.sources.data or run.recipe.sources.corpus):
        trained = run.recipe.changed(production=recipe.sources.production or run.recipe.sources.production, watch=())
        can_repeat = trained.sources.can_be_read_again()
        return command("train", *next_commands.data_flags(run, trained), *method) if can_repeat else ""
    given = {name: value for name, value in recipe.settings().items() if name in recipe.given - {"method", "model"}}
    with suppress(UserError):
        if recipe.model.model != DEFAULT_MODEL and open_model(recipe.model.model):
            given["model"] = recipe.model.model
    return command("train", *as_flags(given), *method) if recipe.sources.can_be_read_again() else ""


def make_parser() -> flags.Parser:
    parser = flags.Parser(__doc__)
    add = parser.add_argument
    add("data", nargs="?", metavar="FILE|NAME", help="a labelled file, or a data set that train.py knows")
    add("--production", **flags.MANY, metavar="FILE", help="texts that the model will meet, with labels or without")
    add("--to-label", metavar="FILE.csv", help="write a sheet of random production rows for you to label")
    add("--count", type=int, metavar="N", help="the rows of that sheet (default: 100)")
    add("--run", help="also measure what this run relies on")
    add("--classifier", metavar="NAME|FOLDER", help="the same for any text classifier that transformers loads")
    add("--report", metavar="FILE.html", help="also write a page that shows each feature in your rows")
    add("--json", action="store_true", help="print JSON in place of a table")

    add = parser.add_argument_group("what to audit").add_argument
    add("--model", metavar="NAME|FOLDER", help=f"whose embeddings say what a word means (default: {DEFAULT_MODEL})")
    add("--plant", **flags.MANY, metavar="WORD=LABEL[:SHARE]", help="plant words first, as train.py does")
    add("--seed", type=int, metavar="N", help="decides which rows are drawn and planted (default: 0)")
    add("--min-count", type=int, metavar="N", help="skip features in fewer rows (default: 5)")
    add("--ignore-column", **flags.MANY, metavar="NAME", help="leave these other columns of the file out of the audit")
    add("--top", type=int, metavar="N", help="how many suspects to show (default: 20)")
    flags.add_reading(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    given = parser.given(argv)
    with cli.as_script(parser):
        runtime = flags.take_runtime(given)
        wants_json = given.pop("json", False)
        found, summary = examine(given, runtime, Tables())
        print(json.dumps(found, indent=2) if wants_json else summary)
