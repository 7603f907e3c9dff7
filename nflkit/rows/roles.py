"""Which rows a run learns from, picks its epoch with, and is judged on. No judge belongs with a row that is learnt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nflkit import data, train
from nflkit.errors import UserError
from nflkit.rows import splits
from nflkit.rows.dataset import Dataset, Learnt
from nflkit.rows.relation import keys_of, unrelated
from nflkit.rows.row import Row
from nflkit.terminal import listed, log

TEST_SHARE = 0.2


class Judges(NamedTuple):
    """Test rows, parted by whether they belong with a learnt row."""

    unrelated: list[Row]
    related: list[Row]  # without the texts that were learnt as they are
    related_count: int  # with them

    @property
    def leading(self) -> list[Row]:
        """The rows of the leading metrics. A user's own may all be edits of training rows, and then those lead."""
        return self.unrelated or self.related


def judges(test: Sequence[Row], learnt: Learnt, what: str = "test rows") -> Judges:
    apart = unrelated(test, learnt.keys)
    related = [
        row for row in test if not row.keys.isdisjoint(learnt.keys) and row.fingerprint.exact not in learnt.texts
    ]
    if len(apart) < len(test):
        outcome = "the leading metrics leave them out" if apart else "no metric here is of unseen rows"
        log.warning(
            f"{len(test) - len(apart):,} of the {len(test):,} {what} were learnt, or are copies of learnt rows or in"
            f" their groups: {outcome}"
        )
    return Judges(apart, related, len(test) - len(apart))


def has_new_text(test: Sequence[Row], training: Sequence[Row]) -> bool:
    """False if the test rows only repeat training rows, as when one file is given for both."""
    training_texts = {row.fingerprint.exact for row in training}
    return any(row.fingerprint.exact not in training_texts for row in test)


def with_test_rows(dataset: Dataset, seed: int) -> Dataset:
    """A fifth of the training rows is held out, unless there are other rows to test on."""
    is_random = dataset.train[0].group is None
    if dataset.test and (is_random or has_new_text(dataset.test, dataset.train)):
        return dataset
    if dataset.test:
        log.warning("every row of --test is a training row, so a fifth of those is held out for testing instead")
    rows = dataset.train
    split = splits.hold_out(rows, TEST_SHARE, seed, "test", may_cost_rows=True)
    learnt = [rows[i] for i in split.learnt]
    if len(split.held_out) < TEST_SHARE / 4 * len(rows) or {row.label for row in learnt} != {row.label for row in rows}:
        cause = f"share their {listed(dataset.group_columns)}" if dataset.group_columns else "are near copies"
        cure = ", or choose a --group-column" if dataset.group_columns else ""
        raise UserError(
            f"a fifth of the {len(rows):,} rows cannot be held out for testing, as they are too few or too many"
            f" {cause}: give more varied rows or --test{cure}"
        )
    if (unused := len(rows) - len(split.learnt) - len(split.held_out)) > 0:
        cure = ". To use more, give one --group-column" if len(dataset.group_columns) > 1 else ""
        log.warning(f"{unused:,} rows are not used, as they belong with both training and test rows{cure}")
    return replace(dataset, train=learnt, test=[rows[i] for i in split.held_out])


def limited(dataset: Dataset, limit: int | None, seed: int) -> Dataset:
    train_rows = data.sample(dataset.train, limit, seed, "limit")
    return replace(dataset, train=train_rows, test=data.sample(dataset.test, limit, seed, "limit test"))


class Roles(NamedTuple):
    training: list[Row]
    validation: list[Row]  # they pick the epoch
    has_own_validation: bool  # whether the user gave those
    taught: list[Row]  # the labelled production rows, which the second stage learns
    untaught: list[Row]  # production texts without a label that the second stage may read
    first_stage: Learnt  # all that the model has learnt before the second stage
    test: Judges


def assign(dataset: Dataset, examples: list[Row], seed: int, picks_epoch: bool = True) -> Roles:
    """`examples` are the training rows that are left after planting."""
    first_stage = dataset.learnt_before.plus(examples)
    taught = dataset.labelled_production
    unseen_test = unrelated(dataset.test, first_stage.keys)
    test_keys = keys_of(unseen_test)
    if unseen_test and not unrelated(unseen_test, keys_of(taught)):  # to learn them would leave nothing to test on
        kept = unrelated(taught, test_keys)
        log.warning(f"{len(taught) - len(kept):,} labelled production rows are not learnt: they belong with test rows")
        taught = kept

    # Picking the epoch is a kind of learning. So a validation row gives way to any other row that it belongs with.
    validation = unrelated(dataset.validation, first_stage.keys | test_keys | keys_of(taught))
    if left_out := len(dataset.validation) - len(validation):
        outcome = "" if validation else ". A tenth of the training rows takes their place"
        log.warning(
            f"left out {left_out:,} validation rows, which belong with training, test or labelled rows{outcome}"
        )
    training = examples
    has_own_validation = bool(validation)
    if not validation and picks_epoch:
        split = splits.hold_out(examples, train.VALIDATION_SHARE, seed, "validation", as_format_4=dataset.is_format_4)
        if split.held_out:
            training = [examples[i] for i in split.learnt]
            validation = [examples[i] for i in split.held_out]

    first_stage = first_stage.plus(validation)
    test = judges(dataset.test, first_stage.plus(taught))
    without_label = [row for row in dataset.production if row.label < 0]
    untaught = unrelated(without_label, keys_of(test.leading))
    log.info(f"{len(training):,} training, {len(validation):,} validation and {len(test.leading):,} test rows")
    return Roles(training, validation, has_own_validation, taught, untaught, first_stage, test)


def describe_classes(rows: Sequence[Row], labels: Sequence[str]) -> None:
    counts = Counter(row.label for row in rows).most_common()
    shown = ", ".join(f"{labels[label][:40]!r} {count:,}" for label, count in counts[:20])
    log.info(f"{len(counts):,} classes, with their rows: {shown}" + (", ..." if len(counts) > 20 else ""))
    (common, most), (rare, fewest) = counts[0], counts[-1]
    if most >= 10 * fewest:
        log.warning(
            f"heavy class imbalance: {labels[common]!r} has {most:,} training rows and {labels[rare]!r} {fewest:,},"
            " so accuracy says little about the rare classes"
        )
