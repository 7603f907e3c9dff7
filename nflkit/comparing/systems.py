"""A comparison: several systems, each trained with several seeds, and all judged on the same test rows."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from nflkit import train
from nflkit.comparing import plans
from nflkit.comparing.results import Comparison
from nflkit.comparing.series import train_all
from nflkit.errors import UserError
from nflkit.features.features import parse_feature, sides_of
from nflkit.judging.examiner import Examiner, Judged
from nflkit.judging.verdict import Result, verdict
from nflkit.models.checkpoint import open_model
from nflkit.models.tokenization import warn_of_unread
from nflkit.recipe import Recipe, flag, make_recipe
from nflkit.rows import roles
from nflkit.rows.dataset import Dataset, load_dataset
from nflkit.rows.planting import parse_plants
from nflkit.rows.relation import keys_of, unrelated
from nflkit.rows.row import Row
from nflkit.rows.sources import Tables
from nflkit.runtime import Runtime
from nflkit.storage.prediction import TextClassifier
from nflkit.storage.run import Run, open_run
from nflkit.tables.reading import each
from nflkit.terminal import each_note_once, log
from nflkit.training import debiasing, preparation
from nflkit.training.run_folder import check_same_command

PRODUCTION = "labelled production rows"
_ALL_TESTS = "test rows"
_OF_ONE_SYSTEM = ("method", "debias", "debias_by", "unbiased", "fraction", "run", "start", "seed")
_AUTO = "finetune --debias auto"
SYSTEMS: dict[str, dict[str, Any]] = {
    "finetune": {"method": "finetune"},
    "nfl-cp": {"method": "nfl-cp"},
    _AUTO: {"method": "finetune", "debias": ["auto"]},
}

Systems = Mapping[str, Mapping[str, Any]]  # each one's own flags, by its name


class _Rows(NamedTuple):
    """Those of one seed."""

    dataset: Dataset
    audited: list[Row]
    tests: dict[str, list[Row]]  # by the name of their file


def compare_systems(
    flags: Mapping[str, Any],
    systems: Systems | None,
    seeds: Sequence[int],
    out: str | Path | None,
    runtime: Runtime,
    tables: Tables,
) -> Comparison:
    """`flags` has the settings that all systems share, and the features to watch."""
    _check(flags, systems, seeds)
    recipes = {recipe.hyper.seed: recipe for recipe in (make_recipe("finetune", **flags, seed=s) for s in seeds)}
    common, *_ = recipes.values()
    with each_note_once():
        rows = {seed: _load(recipe, tables) for seed, recipe in recipes.items()}
        first = rows[common.hyper.seed]
        examples = preparation.planted(first.dataset.train, common, first.dataset.labels)
        watch, questions = _features(common, systems or SYSTEMS, first, examples, runtime)
        if systems is None:  # with nothing to debias, that system would only repeat fine-tuning
            systems = {name: own for name, own in SYSTEMS.items() if watch or name != _AUTO}
        if first.dataset.labelled_production and any(own["method"] == "dfr" for own in systems.values()):
            raise UserError("dfr cannot be judged on labelled production rows, which its encoder learns: leave it out")
        memory = preparation.remember(examples, first.dataset, common.changed(watch=watch))

        # The runs depend neither on --watch nor on any test file but the first, so changing those trains nothing anew.
        shared = {
            name: value
            for name, value in common.settings().items()
            if name in common.given - {"method", "watch", "seed"}
        }
        shared["test"] = next((name for name in each(common.sources.test) if name in first.tests), None)
        if out is None:
            own_rows = make_recipe("finetune", **shared)
            digest = load_dataset(own_rows.sources, own_rows.reading, own_rows.splitting, 0, tables).digest
            out = plans.default_folder(shared, common.sources.title, digest)
        planned = {
            (name, s): plans.plan(Path(out), name, shared, own, s) for name, own in systems.items() for s in recipes
        }
        all_runs = {folder: recipe for runs in planned.values() for folder, recipe in runs.items()}
        _refuse_early(all_runs, examples, first.dataset, runtime)
        train_all(all_runs, first.dataset, runtime, tables)

        runs = {key: open_run([*folders][-1]) for key, folders in planned.items()}
        plants = parse_plants(common.plants, first.dataset.labels)
        judged = {}
        for seed, own_rows_of_seed in rows.items():
            examiner = Examiner(first.dataset.labels, first.dataset.task.sides, memory, plants, watch, seed=seed)
            judged[seed] = _judge_all({name: runs[name, seed] for name in systems}, own_rows_of_seed, examiner, runtime)

    by_test: dict[str, list[Result]] = {}
    for name in systems:
        own = [runs[name, seed] for seed in recipes]
        debiased = frozenset.intersection(*(frozenset(run.recipe.debiased or ()) for run in own))
        for test in judged[common.hyper.seed][name]:
            if all(test in judged[seed][name] for seed in recipes):
                by_seed = [judged[seed][name][test] for seed in recipes]
                by_test.setdefault(test, []).append(Result(name, test, [run.folder for run in own], by_seed, debiased))
    where = PRODUCTION if PRODUCTION in by_test else _ALL_TESTS
    shown = [by_test[test][i] for i in range(len(systems)) for test in by_test if test != _ALL_TESTS]
    # In production a model may follow any feature that works there, so no group needs to be tested.
    has_groups = where == _ALL_TESTS and bool(plants or watch)
    found = verdict(by_test[where], shown, has_groups, True, questions if where == _ALL_TESTS else ())
    return Comparison(shown, found, where, common.sources.title)


def _check(flags: Mapping[str, Any], systems: Systems | None, seeds: Sequence[int]) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError("a comparison runs in one process: leave out torchrun")
    if own := [name for name in flags if name in _OF_ONE_SYSTEM]:
        cure = "give --seeds" if own[0] == "seed" else 'put it inside one, as in --systems "finetune --debias auto"'
        raise UserError(f"{flag(own[0])} cannot be the same for all systems: {cure}")
    if not seeds or (systems is not None and not systems):
        raise UserError("a comparison needs at least one seed and one system")


def _load(recipe: Recipe, tables: Tables) -> _Rows:
    """--limit is for each test file on its own."""
    dataset, audited = preparation.load(recipe.changed(limit=None), tables)
    by_file = {}
    held_out = recipe.sources.title if recipe.sources.is_named else "held-out rows"
    for name in each(recipe.sources.test):
        if found := [row for row in dataset.test if row.source == name]:
            by_file[name] = found
    tests = {}
    for name, test in (by_file or {held_out: dataset.test}).items():
        if not roles.has_new_text(test, dataset.train):
            log.warning(f"every row of {name} is a training row, so it is left out")
            continue
        tests[name] = roles.limited(Dataset(dataset.task, test=test), recipe.splitting.limit, recipe.hyper.seed).test
    if not tests:
        raise UserError("every test row is a training row: give other rows, or leave out --test")
    dataset = roles.limited(dataset, recipe.splitting.limit, recipe.hyper.seed)
    return _Rows(dataset, dataset.train if recipe.splitting.limit else audited, tests)


def _features(
    common: Recipe, systems: Systems, rows: _Rows, examples: list[Row], runtime: Runtime
) -> tuple[tuple[str, ...], list[str]]:
    """The features whose groups are tested, and those that may be shortcuts and have no group."""
    dataset = rows.dataset
    watch = common.shortcuts.watch
    questions: list[str] = []
    if not watch:
        named = [spelling for own in systems.values() for spelling in own.get("debias", ()) if spelling != "auto"]
        audited = preparation.planted(rows.audited, common, dataset.labels)
        shortcuts, questions = debiasing.audited(audited, dataset, open_model(common.model.model), runtime)
        log.info(f"the audit's shortcuts, which give the groups: {', '.join(shortcuts) or 'none'}")
        watch = tuple(dict.fromkeys([*shortcuts, *named]))
        if any(spelling in questions or spelling.startswith(("theme:", "column:")) for spelling in watch):
            questions = []
    sides = sides_of(examples, dataset.task.sides, dataset.labels)
    if absent := [spelling for spelling in watch if not any(parse_feature(spelling, sides).holds(examples))]:
        raise UserError(f"{absent[0][:40]!r} never occurs in the training rows: check its spelling")
    return watch, questions


def _refuse_early(runs: Mapping[Path, Recipe], examples: list[Row], dataset: Dataset, runtime: Runtime) -> None:
    """Refuse now what a run would refuse only in its turn."""
    first_seed = next(iter(runs.values())).hyper.seed
    for folder, recipe in runs.items():
        check_same_command(folder, recipe)
        if recipe.hyper.seed == first_seed:
            train.max_length_for(open_model(recipe.model.model), recipe.hyper.max_length)
            if recipe.shortcuts.debias not in ((), ("auto",)):
                debiasing.plan(recipe.shortcuts.debias, examples, dataset, recipe, runtime)


def _judge_all(
    runs: Mapping[str, Run], rows: _Rows, examiner: Examiner, runtime: Runtime
) -> dict[str, dict[str, Judged]]:
    """Each system of one seed: on each test file, on their different rows together, and on production."""
    dataset = rows.dataset
    memories = {name: run.memory() for name, run in runs.items()}
    known = {one.exact for memory in memories.values() for one in memory.fingerprints}
    others = [row for row in (*dataset.validation, *dataset.production) if row.fingerprint.exact in known]
    learnt = dataset.learnt_before.plus([*dataset.train, *others])
    tests = {name: roles.judges(test, learnt, f"rows of {name}").leading for name, test in rows.tests.items()}
    tests = {name: test for name, test in tests.items() if test}
    every_row = [row for test in tests.values() for row in test]
    different = {(row, *row.columns.values()): i for i, row in enumerate(every_row)}
    is_unrelated = {id(row) for row in unrelated(every_row, learnt.keys)}
    chosen = [i for i in different.values() if id(every_row[i]) in is_unrelated] or list(different.values())
    production = [
        row
        for row in unrelated(dataset.labelled_production, keys_of(dataset.train))
        if all(row.fingerprint.exact in memory.production for memory in memories.values())
    ]

    found = {}
    for name, run in runs.items():
        model = TextClassifier.of(run, runtime)
        unread: Counter[str] = Counter()
        logits = {test: model.logits([row.input for row in some], "testing", unread) for test, some in tests.items()}
        warn_of_unread(unread, run.base.name, run.max_length)
        found[name] = {test: examiner.judge(some, logits[test]) for test, some in tests.items()}
        found[name][_ALL_TESTS] = examiner.judge([every_row[i] for i in chosen], torch.cat([*logits.values()])[chosen])
        if production:
            cross_validated = torch.tensor([memories[name].production[row.fingerprint.exact] for row in production])
            found[name][PRODUCTION] = examiner.judge(production, cross_validated)
            if stage := run.typed_metrics().second_stage:  # its bag of words has learnt the labelled rows too
                found[name][PRODUCTION].metrics.baselines = stage.baselines or found[name][PRODUCTION].metrics.baselines
    return found
