"""From a recipe to the rows in their roles, and to what the run will remember of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nflkit import data
from nflkit.errors import UserError
from nflkit.features.features import parse_feature, sides_of
from nflkit.judging.examiner import favoured_labels
from nflkit.recipe import Recipe
from nflkit.rows import format_4, roles
from nflkit.rows.dataset import Dataset, Earlier, load_dataset
from nflkit.rows.planting import parse_plants
from nflkit.rows.row import Row, column_values
from nflkit.rows.sources import Tables
from nflkit.rows.word_counts import WordCounts, count_words
from nflkit.storage.memory import Memory
from nflkit.tables.reading import each
from nflkit.terminal import log


class Loaded(NamedTuple):
    dataset: Dataset  # with its test rows, and after --limit
    audited: list[Row]  # the rows that audit.py would take: the training file's, before any are held out


def load(recipe: Recipe, tables: Tables, earlier: Earlier | None = None, may_draw_test: bool = True) -> Loaded:
    splitting = recipe.splitting
    seed = recipe.hyper.seed
    split_seed = seed if splitting.split_seed is None else splitting.split_seed
    whole = dataset = load_dataset(recipe.sources, recipe.reading, splitting, seed, tables, earlier)
    if dataset.train and splitting.format_4_split:
        dataset = format_4.with_test_rows(dataset, each(splitting.group_column), split_seed)
    elif dataset.train and may_draw_test:
        dataset = roles.with_test_rows(dataset, split_seed)
    if dataset.train:
        roles.describe_classes(dataset.train, dataset.labels)
    dataset = roles.limited(dataset, splitting.limit, seed)
    return Loaded(dataset, dataset.train if splitting.limit else whole.train)


def planted(rows: Sequence[Row], recipe: Recipe, labels: Sequence[str]) -> list[Row]:
    """The rows with the spurious words planted (section 3.2). Only the ideal model and DFR learn from unbiased ones."""
    if not rows:
        return []
    choose = data.unbiased if recipe.shortcuts.unbiased or recipe.method == "dfr" else data.plant
    return choose(rows, parse_plants(recipe.plants, labels), recipe.hyper.seed)


def examples_of(dataset: Dataset, recipe: Recipe) -> list[Row]:
    """The rows that the first stage learns from and validates on."""
    examples = planted(dataset.train, recipe, dataset.labels)
    if recipe.method == "dfr":
        examples = data.sample(
            examples, round(recipe.weighting.fraction * len(examples)), recipe.hyper.seed, "fraction"
        )
    elif examples and recipe.plants and not recipe.shortcuts.unbiased:
        log.info(f"planting {' '.join(recipe.plants)} keeps {len(examples):,} of {len(dataset.train):,} rows")
    present = {row.label for row in examples}
    absent = [label for i, label in enumerate(dataset.labels) if i not in present]
    if absent and not recipe.model.start:
        message = f"no training row has the label {absent[0]!r} after --limit, --plant and --fraction"
        if len(present) < 2 or recipe.method == "dfr":
            raise UserError(f"{message}: keep more rows")
        log.warning(message)
    return examples


def remember(examples: Sequence[Row], dataset: Dataset, recipe: Recipe) -> Memory:
    """What the examples say of words and features. A feature that testing would refuse is refused now."""
    labels = dataset.labels
    sides = sides_of(examples, dataset.task.sides, labels)
    plants = parse_plants(recipe.plants, labels)
    features = [parse_feature(spelling, sides) for spelling in (*recipe.shortcuts.watch, *(recipe.debiased or ()))]
    for feature in features:
        if feature.kind == "column":
            column_values([*examples, *dataset.test], feature.name, must_exist=True)
            feature.parts(dataset.test)
    for spelling in (*(plant.word for plant in plants), *recipe.shortcuts.watch):
        if dataset.test and not any(parse_feature(spelling, sides).holds(dataset.test)):
            log.warning(f"no test row holds {spelling!r}, so it has no group")
    favoured = favoured_labels(features, examples, labels) | {plant.word: [labels[plant.label]] for plant in plants}
    return with_counts_of(Memory(favoured=favoured, label_rows=[0] * len(labels)), examples, dataset)


def with_counts_of(memory: Memory, rows: Sequence[Row], dataset: Dataset) -> Memory:
    """The memory with these rows' words and labels added to its counts."""
    truth = [row.label for row in rows]
    label_rows = Counter(truth)
    sides = [side.counts for side in sides_of(rows, dataset.task.sides, dataset.labels)]
    return replace(
        memory,
        words=_added(memory.words, count_words([row.text for row in rows], truth)),
        label_rows=[count + label_rows[label] for label, count in enumerate(memory.label_rows)],
        sides=[_added(old, new) for old, new in zip(memory.sides or [{}, {}], sides, strict=False)],
    )


def _added(old: WordCounts, new: WordCounts) -> WordCounts:
    if not old:
        return new
    return {**old, **{word: Counter(count) + Counter(old.get(word, {})) for word, count in new.items()}}
