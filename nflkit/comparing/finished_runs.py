"""Judging finished runs on a labelled file, as `predict.py --evaluate` does."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nflkit.comparing.results import Comparison, Evaluation
from nflkit.errors import UserError
from nflkit.judging.examiner import Examiner, Judged, add_related, warn_of_unpredicted
from nflkit.judging.verdict import Outcome, Result, Verdict, verdict
from nflkit.models.tokenization import warn_of_unread
from nflkit.reports import check_sentences, metrics_tables
from nflkit.reports.blocks import Block, Text
from nflkit.rows.dataset import Splitting, load_dataset
from nflkit.rows.planting import parse_plants
from nflkit.rows.roles import Judges, judges
from nflkit.rows.row import Fingerprint
from nflkit.rows.sources import NAMED, Sources, Tables
from nflkit.runtime import Runtime
from nflkit.storage.memory import Memory
from nflkit.storage.metrics import Metrics
from nflkit.storage.prediction import TextClassifier, parse_threshold
from nflkit.storage.run import Run
from nflkit.tables.labels import label_key
from nflkit.tables.reading import Reading, each
from nflkit.terminal import each_note_once, log


class TestFile(NamedTuple):
    name: str  # of a file, a table in memory or a data set
    reading: Reading
    splitting: Splitting
    tables: Tables


class Evaluated(NamedTuple):
    evaluations: list[Evaluation]  # one for each run
    comparison: Comparison
    blocks: list[Block]  # for a terminal


def evaluate_runs(
    runs: Sequence[Run], file: TestFile, watch: Sequence[str], threshold: str | None, runtime: Runtime
) -> Evaluated:
    """Each run on the rows that belong with no row that any of them learnt, with its own features and `watch`."""
    memories = [run.memory() for run in runs]
    for run, memory in zip(runs, memories, strict=True):
        if not memory.knows_all_rows:
            log.warning(f"{run.folder} does not say which texts it learnt: make sure that none is here")
    learnt = [one for memory in memories for one in memory.fingerprints]
    # In the verdict and on the page, all runs have the same groups: those of all their features.
    favoured = {feature: labels for memory in reversed(memories) for feature, labels in memory.favoured.items()}
    planted = [plant.word for run in runs for plant in parse_plants(run.recipe.plants, run.labels)]
    features = [one for run in runs for one in (*run.recipe.shortcuts.watch, *(run.recipe.debiased or ()))]
    if len({run.sides for run in runs}) > 1:
        features = [spelling for spelling in features if not spelling.startswith(("side:", "pair:"))]
    asked = [*planted, *watch]

    metrics = []
    results = {}
    labels_read: dict[int, set[str]] = defaultdict(set)  # the labels that the runs read for each row, by its number
    with each_note_once():
        for run, memory in zip(runs, memories, strict=True):
            memory = replace(memory, favoured=favoured | memory.favoured)
            test = _test_rows(run, memory, runs, learnt, file)
            for row in test.leading:
                if row.number:
                    labels_read[row.number].add(label_key(run.labels[row.label]))
            judged = _judged(run, memory, test, watch, threshold, runtime)
            metrics.append(judged.metrics)
            of_all = Examiner(run.labels, run.sides, memory, watch=asked or features)
            shared = of_all.judge(judged.rows, judged.logits, parse_threshold(threshold, run.labels, True))
            shared.metrics.related_rows = judged.metrics.related_rows
            shared.metrics.related = judged.metrics.related
            debiased = frozenset(run.recipe.debiased or ())
            results[run.folder] = Result(str(run.folder), file.name, [run.folder], [shared], debiased)

    different = list(results.values())
    if any(len(labels) > 1 for labels in labels_read.values()):
        found = Verdict(Outcome.OTHER_LABELS, different)
    else:
        found = verdict(different, by_worst_group=bool(asked) and len(different) > 1)
    name = Path(file.name).name
    comparison = Comparison(different, found, f"rows of {name}", name)
    for run, own in zip(runs, metrics, strict=True):
        comparison.verdict += metrics_tables.for_precision(own, str(run.folder))
    described = [_described(own, run) for run, own in zip(runs, metrics, strict=True)]
    evaluations = [Evaluation(run.folder, metrics[i], described[i], comparison) for i, run in enumerate(runs)]
    tables = described[0] if len(runs) == 1 else metrics_tables.side_by_side(metrics, runs)
    return Evaluated(evaluations, comparison, [*tables, Text(comparison.verdict)])


def _described(metrics: Metrics, run: Run) -> list[Block]:
    return metrics_tables.describe(metrics, run, by_class=True) + metrics_tables.thresholds(metrics)


def _test_rows(run: Run, memory: Memory, runs: Sequence[Run], learnt: list[Fingerprint], file: TestFile) -> Judges:
    """A named data set's test rows, or a file's rows by the run's own columns."""
    sources = Sources(data=file.name) if file.name in NAMED else Sources(data=None, test=file.name)
    splitting = file.splitting
    if not splitting.group_column:
        given = [each(one.recipe.splitting.group_column) for one in runs]
        named = tuple(dict.fromkeys(name for names in given for name in names if name != "none"))
        splitting = replace(splitting, group_column=named or (("none",) if all(given) else None))
    if not splitting.split_column:
        splitting = replace(splitting, split_column=run.recipe.splitting.split_column)
    earlier = run.as_earlier(memory)._replace(fingerprints=learnt)
    dataset = load_dataset(sources, file.reading, splitting, runs[0].hyper.seed, file.tables, earlier)
    if sources.is_named:
        run.check_pairs(False, file.name)
    test = judges(dataset.test, dataset.learnt_before, f"rows of {file.name}")
    if not test.leading:
        raise UserError(f"every row of {file.name} was trained on: judge the run on other rows")
    return test


def _judged(
    run: Run, memory: Memory, test: Judges, watch: Sequence[str], threshold: str | None, runtime: Runtime
) -> Judged:
    """With the run's own features."""
    recipe = run.recipe
    debiased = recipe.debiased or {}
    least = parse_threshold(threshold, run.labels, may_be_precision=True)
    plants = parse_plants(recipe.plants, run.labels)
    watched = (*recipe.shortcuts.watch, *watch)
    examiner = Examiner(run.labels, run.sides, memory, plants, watched, list(debiased), run.hyper.seed)
    model = TextClassifier.of(run, runtime)
    unread: Counter[str] = Counter()
    logits = model.logits([row.input for row in test.leading], "testing", unread)
    warn_of_unread(unread, run.base.name, run.max_length)
    judged = examiner.judge(test.leading, logits, least)
    warn_of_unpredicted(judged, model.name)
    judged.metrics.stress, signs = examiner.stress_tests(model, judged)
    judged.metrics.checks = check_sentences.checks(signs, debiased)
    add_related(judged.metrics, test, model, least)
    return judged
