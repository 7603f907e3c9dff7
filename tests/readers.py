"""Short ways to read a file as the scripts do. Each keyword is one of their flags."""

from dataclasses import replace

from nflkit.keywords import given_flags
from nflkit.recipe import make_recipe, part_of
from nflkit.rows import files, roles
from nflkit.rows.dataset import Earlier, Splitting, load_dataset
from nflkit.rows.planting import parse_plants
from nflkit.rows.relation import unrelated
from nflkit.rows.sources import Sources, Tables
from nflkit.runs import open_run
from nflkit.tables.reading import Reading
from nflkit.tables.table import Table, open_table
from nflkit.training import preparation


def _recipe(data, flags):
    tables = Tables()
    return make_recipe("finetune", **given_flags(tables, data if isinstance(data, Table) else str(data), flags)), tables


def _in_file_order(dataset):
    parts = ("train", "validation", "test", "production")
    return replace(dataset, **{part: sorted(getattr(dataset, part), key=lambda row: row.number or 0) for part in parts})


def table_of(source, **flags):
    return source if isinstance(source, Table) else open_table(str(source), part_of(Reading, flags))


def examples_of(data, **flags):
    """Before any rows are held out."""
    recipe, tables = _recipe(data, flags)
    return _in_file_order(load_dataset(recipe.sources, recipe.reading, recipe.splitting, recipe.hyper.seed, tables))


def dataset_of(data, test=None, **flags):
    return _in_file_order(preparation.load(*_recipe(data, flags | {"test": test})).dataset)


def roles_of(data, **flags):
    recipe, tables = _recipe(data, flags)
    dataset = preparation.load(recipe, tables).dataset
    return roles.assign(dataset, dataset.train, recipe.hyper.seed)


def labelled_rows(source, labels=None, **flags):
    file, task = files.read_training_file(table_of(source, **flags), part_of(Reading, flags), labels)
    return file.rows, task.labels


plants_of = parse_plants


def accuracy_on_leading_rows(results, rows, folder):
    """Of predictions for a run's test rows, without those that belong with a row that it learnt."""
    run = open_run(folder)
    earlier = Earlier(run.labels, run.record.task, fingerprints=run.memory().fingerprints)
    dataset = load_dataset(Sources(None, test=run.recipe.sources.test), Reading(), Splitting(), earlier=earlier)
    leading = {row.text for row in unrelated(dataset.test, dataset.learnt_before.keys)}
    right = [result["label"] == label for result, (text, label) in zip(results, rows, strict=True) if text in leading]
    return sum(right) / len(right)
