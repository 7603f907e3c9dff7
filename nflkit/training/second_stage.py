"""A short second stage of training on labelled production rows, and the cross-validation that judges it.

A hundred rows cannot prove a gain of a few points, so the stage is kept unless they show that it does harm.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nflkit.intervals import mean_recall, mean_recall_interval, paired_margin, recalls
from nflkit.judging.baselines import baselines, by_words
from nflkit.judging.differences import given_up, recall_score
from nflkit.rows import splits
from nflkit.rows.dataset import Dataset
from nflkit.rows.relation import keys_of, unrelated
from nflkit.rows.roles import Roles
from nflkit.rows.row import Row
from nflkit.shortcuts.own_shortcuts import own_shortcuts
from nflkit.speed import progress_bar
from nflkit.storage.memory import Memory
from nflkit.storage.metrics import Production, SecondStage
from nflkit.thresholds import FEWEST_ROWS
from nflkit.training.learner import Learner
from nflkit.training.preparation import with_counts_of
from nflkit.training.rows import Rows
from nflkit.training.self_training import self_train

_FOLDS = 3


class Folds(NamedTuple):
    judged: list[Row]  # the labelled rows that belong with no row of the first stage
    held_out: list[list[int]]  # of those


def folds_of(roles: Roles, seed: int) -> Folds | None:
    """None if the rows are too few to judge a second stage by."""
    judged = unrelated(roles.taught, roles.first_stage.keys)
    if len(judged) < FEWEST_ROWS or len({row.label for row in judged}) < 2:
        return None
    held_out = [split.held_out for split in splits.folds(judged, _FOLDS, seed)]
    return Folds(judged, held_out) if len(held_out) > 1 else None


def why_none(roles: Roles) -> str:
    """What `folds_of` lacks, as the end of a sentence."""
    judged = unrelated(roles.taught, roles.first_stage.keys)
    return (
        f"needs {FEWEST_ROWS} new labelled production rows, with two labels and in several groups. Of the"
        f" {len(roles.taught):,} labelled rows, {len(judged):,} belong with no learnt row. Their labels number"
        f" {len({row.label for row in judged})}, and their groups {len({row.group for row in judged})}"
    )


class Taught(NamedTuple):
    production: Production
    details: SecondStage
    logits: dict[int, list[float]]  # of each judged row, by its exact hash, from a model that never learnt it
    test_logits: Tensor  # of the model that is kept


def teach(learner: Learner, folds: Folds, roles: Roles, dataset: Dataset, memory: Memory, test: Rows) -> Taught:
    """Leave the model as it is after the second stage, or else as it was. `memory` is of the first stage."""
    taught = learner.tokenise(roles.taught)
    place = {row.fingerprint.exact: i for i, row in enumerate(roles.taught)}

    def rows_of(examples: Sequence[Row]) -> Rows:
        return taught.only([place[row.fingerprint.exact] for row in examples])

    judged = rows_of(folds.judged)
    old = learner.old_rows_of_each_label()
    before, old_before, test_before = map(learner.logits, (judged, old, test))
    after = torch.empty_like(before)
    words_say = torch.zeros_like(judged.labels)
    with progress_bar("second stage", len(folds.held_out) + 1, " fits") as bar:
        for fold in folds.held_out:
            held_out = judged.only(fold)
            hashes = {row.fingerprint.exact for row in held_out.examples}
            others = [row for row in roles.taught if row.fingerprint.exact not in hashes]
            learnt = unrelated(others, keys_of(held_out.examples))
            learner.learn(rows_of(learnt))
            after[fold] = learner.logits(held_out)
            counted = with_counts_of(memory, learnt, dataset)
            words_say[fold] = torch.tensor(by_words(counted, held_out.examples, learner.classes) or 0)
            bar.update()
        learner.learn(taught)
        self_taught = self_train(learner, taught, roles.untaught)
    old_after, test_after = map(learner.logits, (old, test))

    truth = judged.labels.tolist()
    predictions = [logits.argmax(1).tolist() for logits in (before, after)]
    first, second = (recall_score(folds.judged, one) for one in predictions)
    gain = second.value - first.value
    margin = paired_margin([second], [first])
    lost = set()
    for rows, theirs, ours in ((judged, before, after), (old, old_before, old_after), (test, test_before, test_after)):
        lost.update(given_up(rows.labels.tolist(), ours.argmax(1).tolist(), theirs.argmax(1).tolist()))
    kept = gain + margin >= 0 and not lost
    if not kept:
        learner.forget()

    groups = [row.group for row in folds.judged]
    absent = [label for label in range(learner.classes) if label not in truth]
    checked = {*old.labels.tolist(), *test.labels.tolist()}
    own = own_shortcuts(folds.judged, dataset.train)
    details = SecondStage(
        intervals=[mean_recall_interval(recalls(truth, one, groups).values()) for one in predictions],
        test_recalls=[_mean_recall(test, logits) for logits in (test_before, test_after if kept else test_before)],
        gain=(gain - margin, gain + margin),
        judged=len(truth),
        baselines=baselines(folds.judged, words_say.tolist()),
        absent_labels=[dataset.labels[label] for label in absent],
        unchecked_labels=[dataset.labels[label] for label in absent if label not in checked],
        given_up=[dataset.labels[label] for label in sorted(lost)],
        own_recalls=[shortcut.recall for shortcut in own],
        self_taught=self_taught if kept else 0,
        old_rows=len(learner.old.used_in(0)),
    )
    production = Production(len(roles.taught), first.value, second.value, kept, [shortcut.feature for shortcut in own])
    logits = {
        row.fingerprint.exact: one for row, one in zip(folds.judged, (after if kept else before).tolist(), strict=True)
    }
    return Taught(production, details, logits, test_after if kept else test_before)


def _mean_recall(rows: Rows, logits: Tensor) -> float | None:
    return mean_recall(rows.labels.tolist(), logits.argmax(1).tolist()) if rows.tokens else None
