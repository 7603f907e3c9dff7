"""A model's metrics on test rows: at the end of its training, and later on any file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from statistics import fmean
from typing import NamedTuple

import msgspec
from torch import Tensor

from nflkit import data
from nflkit.features.features import Feature, Side, parse_feature
from nflkit.intervals import independent_rows, mean_recall, mean_recall_interval, wilson
from nflkit.judging import checks, metrics
from nflkit.judging.baselines import baselines, by_words
from nflkit.rows.roles import Judges
from nflkit.rows.row import Row
from nflkit.rows.word_counts import favoured
from nflkit.storage.memory import Memory
from nflkit.storage.metrics import Group, Metrics, MissingGroup, Related, Stress
from nflkit.storage.prediction import TextClassifier, Threshold, decide
from nflkit.terminal import listed, log
from nflkit.thresholds import FEWEST_ROWS


class Judged(NamedTuple):
    """A model's metrics on some rows, with what a paired comparison and a page need."""

    metrics: Metrics
    labels: list[str]
    rows: Sequence[Row]
    logits: Tensor
    predictions: list[int]
    worst_rows: list[int]  # those of its worst group


def favoured_labels(features: Sequence[Feature], rows: Sequence[Row], labels: Sequence[str]) -> dict[str, list[str]]:
    """The labels that each feature, or each of its values, goes with in these rows."""
    truth = [row.label for row in rows]
    totals = [truth.count(label) for label in range(len(labels))]
    parts = {spelling: held for feature in features for spelling, held in feature.parts(rows).items()}
    return {part: [labels[i] for i in favoured(Counter(compress(truth, held)), totals)] for part, held in parts.items()}


def worst_group(found: Metrics) -> Group | None:
    """Among the groups that are large enough."""
    groups = [group for group in found.groups + found.breaking if group.count >= FEWEST_ROWS]
    return min(groups, key=lambda group: group.accuracy, default=None)


class Examiner:
    """It tests the planted, watched and debiased features, and knows which labels they went with in training."""

    def __init__(
        self,
        labels: list[str],
        sides: Sequence[str],
        memory: Memory,
        plants: Sequence[data.Plant] = (),
        watch: Sequence[str] = (),
        debiased: Sequence[str] = (),
        seed: int = 0,
    ) -> None:
        self.labels = labels
        self.memory = memory
        self.plants = plants
        self.debiased = debiased
        self.seed = seed
        known = [Side(sides[i], i == 0, counts, labels) for i, counts in enumerate(memory.sides)]
        self.features = [parse_feature(spelling, known) for spelling in dict.fromkeys((*watch, *debiased))]
        grouped = {plant.word.lower(): parse_feature(plant.word) for plant in plants}
        for feature in self.features:
            if feature.spelling in watch or feature.makes_groups:
                grouped.setdefault(feature.spelling if feature.kind == "re" else feature.spelling.lower(), feature)
        self.grouped = list(grouped.values())

    def _favoured(self, test: Sequence[Row]) -> dict[str, list[str]]:
        """Only what training knows nothing of goes by the test rows."""
        found = favoured_labels(list(dict.fromkeys([*self.grouped, *self.features])), test, self.labels)
        for part in found:
            if (count := self.memory.words.get(part.lower())) is not None:
                found[part] = [self.labels[i] for i in favoured(count, self.memory.label_rows)]
        return found | self.memory.favoured

    def judge(self, test: Sequence[Row], logits: Tensor, threshold: Threshold | None = None) -> Judged:
        """The paper's metrics, and all others that need no more than the model's logits."""
        predictions = decide(logits, threshold)
        truth = [row.label for row in test]
        held = {part: rows for feature in self.grouped for part, rows in feature.parts(test).items()}
        papers = data.measure(test, predictions, self.labels, held, data.passes_filter(test, self.plants, self.seed))
        found = msgspec.convert(papers, Metrics)
        worst_rows = self._add_groups(found, held, test, predictions)

        found.per_class = metrics.per_class(test, predictions, self.labels)
        classes = list(found.per_class.values())
        found.macro_f1 = metrics.macro_f1(classes, predictions)
        found.mean_recall = mean_recall(truth, predictions)
        found.intervals = {
            "accuracy": wilson(papers["accuracy"], independent_rows(row.group for row in test)),
            "mean_recall": mean_recall_interval(one.measured_recall for one in classes if one.count),
        }
        found.baselines = baselines(test, by_words(self.memory, test, len(self.labels)))
        found.confusion = metrics.confusion(truth, predictions, len(self.labels))
        found.roc_auc = metrics.roc_auc(truth, logits)
        found.calibration_error = metrics.calibration_error(truth, logits)
        found.thresholds = metrics.by_threshold(truth, logits, self.labels)
        if threshold and threshold.is_precision:
            found.for_precision = metrics.for_precision(test, logits, threshold, self.labels)
        return Judged(found, self.labels, test, logits, predictions, worst_rows)

    def _add_groups(
        self, found: Metrics, held: Mapping[str, list[bool]], test: Sequence[Row], predictions: list[int]
    ) -> list[int]:
        """Gives the rows of the worst group."""
        rows_of: dict[tuple[str | None, str | None], list[int]] = {}
        for part, holds in held.items():
            for i in compress(range(len(test)), holds):
                rows_of.setdefault((part, self.labels[test[i].label]), []).append(i)
        found.missing_groups = [
            MissingGroup(w, label) for w in held for label in self.labels if (w, label) not in rows_of
        ]

        # All of a feature's counterexamples are one more group, so that small groups count too.
        usual = self._favoured(test)
        for feature in self.grouped:
            own = [one for one in found.groups if one.word and feature.covers(one.word)]
            rows = {i for one in own if one.label not in usual[one.word or ""] for i in rows_of[one.word, one.label]}
            rows_of[feature.spelling, None] = sorted(rows)
            right = sum(predictions[i] == test[i].label for i in rows)
            found.breaking.append(Group(feature.spelling, None, len(rows), right / max(1, len(rows))))
        for group in found.groups + found.breaking:
            group.independent = metrics.independent(test[i] for i in rows_of[group.word, group.label])
        worst = worst_group(found)
        found.worst_group_accuracy = worst.accuracy if worst else None
        return rows_of[worst.word, worst.label] if worst else []

    def stress_tests(self, model: TextClassifier, judged: Judged) -> tuple[list[Stress], dict[Feature, checks.Sign]]:
        """The model labels the rows again, with each feature moved. Also gives the worst sign of each debiased one."""
        test = judged.rows
        truth = [row.label for row in test]
        before = decide(judged.logits)
        usual = self._favoured(test)
        moved = {f: checks.move(f, usual[f.spelling], test, before, model) for f in self.features if f.pattern}
        signs = {
            feature: checks.worst_sign(feature, moved.get(feature, {}), test, before, self.labels)
            for feature in self.features
            if feature.spelling in self.debiased
        }
        return [checks.stress(feature, after, truth, before) for feature, after in moved.items()], signs


def add_related(found: Metrics, test: Judges, model: TextClassifier, threshold: Threshold | None = None) -> None:
    """The test rows that belong with a learnt row get metrics of their own."""
    found.related_rows = test.related_count
    if test.related:
        truth = [row.label for row in test.related]
        predictions = decide(model.logits([row.input for row in test.related]), threshold)
        accuracy = fmean(a == b for a, b in zip(truth, predictions, strict=True))
        found.related = Related(len(truth), accuracy, mean_recall(truth, predictions), lead=not test.unrelated)


def warn_of_unpredicted(judged: Judged, model: str) -> None:
    given = set(decide(judged.logits))
    if never := [judged.labels[i] for i in sorted({row.label for row in judged.rows} - given)]:
        problem = f"never predicts {listed(never)}"
        if len(given) == 1 and len(judged.rows) > 1:
            problem = f"predicts only one class, {judged.labels[min(given)]!r}"
        log.warning(f"{model} {problem}: try more rows, more --epochs, another --seed or --class-weights balanced")
