"""The figures beyond the paper's, for a model on test rows: at the end of its training, and later on any file."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any

from torch import Tensor

from nflkit import data, metrics
from nflkit.data import Example
from nflkit.features.features import Feature, Side, parse_feature, sides_of
from nflkit.runs.prediction import TextClassifier, decide
from nflkit.runs.training_rows import Remembered
from nflkit.runs.word_counts import count_words, favoured
from nflkit.settings import Settings
from nflkit.tables.columns import column_values
from nflkit.tables.datasets import Dataset, parse_plants
from nflkit.terminal import log
from nflkit.training import checks
from nflkit.training.rows import learnt_texts


def favoured_labels(
    features: Sequence[Feature], rows: Sequence[Example], labels: Sequence[str]
) -> dict[str, list[str]]:
    """The labels that each feature, or each of its values, goes with in these rows."""
    truth = [row.label for row in rows]
    totals = [truth.count(label) for label in range(len(labels))]
    parts = {spelling: held for feature in features for spelling, held in feature.parts(rows).items()}
    return {part: [labels[i] for i in favoured(Counter(compress(truth, held)), totals)] for part, held in parts.items()}


def remember(examples: Sequence[Example], dataset: Dataset, settings: Settings) -> Remembered:
    """What a run keeps of the examples that it learns from. A feature that testing would refuse is refused now."""
    labels, truth = dataset.labels, [example.label for example in examples]
    sides, plants = sides_of(examples, dataset.sides, labels), parse_plants(settings, labels)
    features = [parse_feature(spelling, sides) for spelling in (*settings.watch, *(settings.cancelled or ()))]
    for feature in features:
        if feature.kind == "column":
            column_values([*examples, *dataset.test], feature.name, must_exist=True)
            feature.parts(dataset.test)
    for spelling in (*(plant.word for plant in plants), *settings.watch):
        if not any(parse_feature(spelling, sides).holds(dataset.test)):
            log.warning(f"no test row holds {spelling!r}, so it has no group")
    ties = favoured_labels(features, examples, labels) | {plant.word: [labels[plant.label]] for plant in plants}
    seen = learnt_texts(examples, dataset, settings)
    words, label_rows = count_words([e.text for e in examples], truth), [truth.count(i) for i in range(len(labels))]
    return Remembered(words, ties, label_rows, sorted(seen), [side.counts for side in sides], {})


class Examiner:
    """It tests the features that some settings plant, watch or cancel, knowing how they were tied in training."""

    def __init__(self, settings: Settings, labels: list[str], sides: Sequence[str], remembered: Remembered) -> None:
        self.settings, self.labels, self.remembered, self.ties = settings, labels, remembered, dict(remembered.favoured)
        known = [Side(name, i == 0, remembered.sides[i], labels) for i, name in enumerate(sides)]
        self.ways, self.plants = settings.cancelled or {}, parse_plants(settings, labels)
        self.features = [parse_feature(spelling, known) for spelling in dict.fromkeys((*settings.watch, *self.ways))]
        self.grouped = {plant.word.lower(): parse_feature(plant.word) for plant in self.plants}
        for feature in self.features:
            if feature.spelling in settings.watch or feature.makes_groups:
                self.grouped.setdefault(feature.spelling if feature.kind == "re" else feature.spelling.lower(), feature)

    def groups(self, test: Sequence[Example]) -> dict[str, list[bool]]:
        """Which test rows hold each planted or watched feature, and each cancelled theme or column's value."""
        features = list(dict.fromkeys([*self.grouped.values(), *self.features]))
        for part, labels in favoured_labels(features, test, self.labels).items():
            if (count := self.remembered.words.get(part.lower())) is not None:
                labels = [self.labels[i] for i in favoured(count, self.remembered.label_rows)]
            self.ties.setdefault(part, labels)  # only what training knows nothing of goes by the test rows
        return {part: rows for feature in self.grouped.values() for part, rows in feature.parts(test).items()}

    def judge(
        self, test: Sequence[Example], logits: Tensor, threshold: tuple[int, float] | None = None
    ) -> dict[str, Any]:
        """The paper's figures and the further ones."""
        predictions, held = decide(logits, threshold), self.groups(test)
        in_biased_set = data.passes_filter(test, self.plants, self.settings.seed)
        measured = data.measure(test, predictions, self.labels, held, in_biased_set)
        return measured | self.further_figures(measured["groups"], held, test, logits, predictions)

    def further_figures(
        self, groups: list[Any], held: Collection[str], test: Sequence[Example], logits: Tensor, predictions: list[int]
    ) -> dict[str, Any]:
        """Those that need no more than the model's logits, and the groups that `data.measure` gave."""
        truth, present = [example.label for example in test], {(g["word"], g["label"]) for g in groups}
        # A feature's rows under all the labels that it did not favour are one more group, so that small ones count.
        breaking = []
        for feature in self.grouped.values():
            own = [g for g in groups if feature.spelling in (g["word"], g["word"].partition("=")[0])]
            own = [group for group in own if group["label"] not in self.ties[group["word"]]]
            rows, right = sum(g["count"] for g in own), sum(g["count"] * g["accuracy"] for g in own)
            breaking.append({"word": feature.spelling, "label": None, "count": rows, "accuracy": right / max(1, rows)})
        worst = data.worst_group(groups + breaking)
        return metrics.class_metrics(truth, predictions, self.labels) | {
            "worst_group_accuracy": worst["accuracy"] if worst else None,
            "breaking": breaking,
            "missing_groups": [{"word": w, "label": c} for w in held for c in self.labels if (w, c) not in present],
            "roc_auc": metrics.roc_auc(truth, logits),
            "calibration_error": metrics.calibration_error(truth, logits),
            "thresholds": metrics.by_threshold(truth, logits, self.labels),
        }

    def stress_tests(self, model: TextClassifier, test: Sequence[Example], logits: Tensor) -> dict[str, Any]:
        """The figures for which the model labels the test rows again, with each watched or cancelled feature moved."""
        truth, before = [example.label for example in test], decide(logits)
        metrics.warn_of_unpredicted(truth, before, self.labels, model.name)
        moved = {f: checks.move(f, self.ties[f.spelling], test, before, model) for f in self.features if f.pattern}
        cancelled = [
            (feature, self.ways[feature.spelling]) for feature in self.features if feature.spelling in self.ways
        ]
        return {
            "stress": [checks.stress(feature, after, truth, before) for feature, after in moved.items()],
            "checks": [checks.check(f, way, moved.get(f, {}), test, before, self.labels) for f, way in cancelled],
        }
