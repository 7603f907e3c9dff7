"""Labelled texts: read them, plant a bias in them (section 3.2), split them, and measure the bias's cost (5.2)."""

import csv
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

FEWEST_ROWS = 20  # the accuracy of a smaller group is mostly chance
T = TypeVar("T")


class UserError(Exception):
    """A mistake in a flag, a file or the set-up. Its message names the cause and the cure in one line."""


@dataclass(frozen=True, slots=True)
class Example:
    text: str
    label: int

    def holds(self, word: str) -> bool:
        """Whether the text has the word: whole, in any case, with or without a plural s."""
        plural = "s?" if len(word) > 1 else ""  # `is` is no plural of `i`
        return re.search(rf"(?<!\w){re.escape(word)}{plural}(?!\w)", self.text, re.IGNORECASE) is not None


E = TypeVar("E", bound=Example)


def read_csv(path: Path) -> list[tuple[str, str]]:
    """The texts and the labels in a UTF-8 file whose header is `text,label`."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, skipinitialspace=True, strict=True)
            rows = ([cell.replace("\N{NO-BREAK SPACE}", " ").strip() for cell in cells] for cells in reader)
            lines = [(reader.line_num, cells) for cells in rows if any(cells)]
    except (UnicodeError, csv.Error) as error:
        raise UserError(f"{path} is not plain CSV in UTF-8 ({error}): save it so") from error
    if len(lines) < 2 or [name.lower() for name in lines[0][1]] != ["text", "label"]:
        raise UserError(f"{path} needs just text,label as its first row, with that comma, and rows below it")
    for number, cells in lines[1:]:
        if len(cells) != 2 or not all(cells):
            raise UserError(f"{path}, line {number}: write one text and one label, and quote a text that has commas")
    return [(text, label) for _, (text, label) in lines[1:]]


def load(train_file: Path, test_file: Path) -> tuple[list[Example], list[Example], list[str]]:
    """The training rows, the test rows and the labels' names. A training text is left out of the test rows."""
    train, test = read_csv(train_file), read_csv(test_file)
    labels = sorted({label for _, label in train})
    if len(labels) < 2 or len({label.casefold().removesuffix(".0") for label in labels}) < len(labels):
        raise UserError(f"{train_file} has the labels {labels[:10]}: it needs two or more, each spelt in one way")
    if unknown := sorted({label for _, label in test} - set(labels)):
        raise UserError(f"{test_file} has the label {unknown[0]!r}, which {train_file} lacks")
    training_texts = {text for text, _ in train}
    train_rows = [Example(text, labels.index(label)) for text, label in train]
    test_rows = [Example(text, labels.index(label)) for text, label in test if text not in training_texts]
    if not test_rows:
        raise UserError(f"every text of {test_file} is also in {train_file}: test on other texts")
    return train_rows, test_rows, labels


class Plant(NamedTuple):
    """A spurious word: make p(label | word in text) equal `share`. In the paper the share is always 1."""

    word: str
    label: int
    share: float = 1.0


def holds(word: str, examples: Iterable[Example]) -> list[bool]:
    return [example.holds(word) for example in examples]


def rows_to_drop(agree: list[int], differ: list[int], share: float) -> list[int]:
    """Of a word's rows, which either agree with its label or differ from it, drop the fewest that give the share."""
    if share == 1:
        return differ
    wanted = share * (len(agree) + len(differ))
    if abs(len(agree) - wanted) <= 0.5:
        return []
    if len(agree) < wanted:
        return differ[: len(differ) - round(len(agree) * (1 - share) / share)]
    return agree[: len(agree) - round(len(differ) * share / (1 - share))]


def passes_filter(examples: Sequence[Example], plants: Sequence[Plant], seed: int) -> list[bool]:
    """Which examples stay in D_biased. No text or label is ever changed: rows are only dropped."""
    held = [holds(planted.word, examples) for planted in plants]
    order = shuffled(range(len(examples)), seed, "plant")
    order.sort(key=lambda i: sum(has_word[i] for has_word in held))  # rows with just one of the words go first
    kept = [True] * len(examples)
    settled = False
    while not settled:  # below a share of 1, a row that is dropped for one word can change another word's share
        settled = True
        for planted, has_word in zip(plants, held, strict=True):
            rows = [i for i in order if kept[i] and has_word[i]]
            agree = [i for i in rows if examples[i].label == planted.label]
            differ = [i for i in rows if examples[i].label != planted.label]
            for i in rows_to_drop(agree, differ, planted.share):
                kept[i] = False
                settled = False
    return kept


def plant(examples: Sequence[E], plants: Sequence[Plant], seed: int) -> list[E]:
    """D_biased (section 3.2): the examples that are left when each word occurs only under its label."""
    biased = [example for example, kept in zip(examples, passes_filter(examples, plants, seed), strict=True) if kept]
    for word, _, _ in plants:
        if not any(example.holds(word) for example in examples):
            raise UserError(f"the planted word {word!r} never occurs in the training rows: choose one that does")
        if not any(example.holds(word) for example in biased):
            raise UserError(f"planting leaves no training row with {word!r}: choose another label, share or word")
    return biased


def unbiased(examples: Sequence[E], plants: Sequence[Plant], seed: int) -> list[E]:
    """D_unbiased (section 3.2): a random sample as large as D_biased. The ideal model learns from it."""
    return sample(examples, len(plant(examples, plants, seed)), seed, "unbiased")


def measure(
    test: Sequence[Example],
    predictions: Sequence[int],
    labels: Sequence[str],
    held: Mapping[str, Sequence[bool]],
    in_biased_set: Sequence[bool],
) -> dict[str, Any]:
    """The metrics of section 5.2. For each spurious word, `held` says which test rows hold it."""
    correct = [example.label == predicted for example, predicted in zip(test, predictions, strict=True)]

    def outcomes_by_label(chosen: Sequence[bool]) -> dict[int, list[bool]]:
        outcomes: dict[int, list[bool]] = {}
        for example, is_correct, is_chosen in zip(test, correct, chosen, strict=True):
            if is_chosen:
                outcomes.setdefault(example.label, []).append(is_correct)
        return dict(sorted(outcomes.items()))

    # Biased accuracy: on the test rows that planting would keep, where the shortcut still works.
    kept = [is_correct for is_correct, is_kept in zip(correct, in_biased_set, strict=True) if is_kept]
    biased = fmean(kept) if kept else None
    # Robust accuracy: on all test rows with a spurious word. The authors drop rows until the labels are balanced, and
    # we let each label count equally. With one label alone, the shortcut is not put to the test.
    challenging = outcomes_by_label([any(rows[i] for rows in held.values()) for i in range(len(test))])
    robust = fmean(fmean(outcomes) for outcomes in challenging.values()) if len(challenging) > 1 else None
    # The paper has no groups. A group is the rows with one word and one label.
    groups: list[dict[str, Any]] = [
        {"word": word, "label": labels[label], "count": len(outcomes), "accuracy": fmean(outcomes)}
        for word, rows in held.items()
        for label, outcomes in outcomes_by_label(rows).items()
    ]
    return {
        "accuracy": fmean(correct),
        "biased_accuracy": biased,
        "robust_accuracy": robust,
        "gap": None if robust is None or biased is None else robust - biased,  # Δ in Table 5
        "worst_group_accuracy": min((g["accuracy"] for g in groups if g["count"] >= FEWEST_ROWS), default=None),
        "groups": groups,
    }


def shuffled(items: Iterable[T], seed: int, purpose: str) -> list[T]:
    """Each purpose has its own random stream, so that no draw depends on an earlier one."""
    result = list(items)
    random.Random(f"{seed} {purpose}").shuffle(result)
    return result


def sample(items: Sequence[T], count: int | None, seed: int, purpose: str) -> list[T]:
    """At most `count` of the items, in their own order. With None, all of them."""
    return [items[i] for i in sorted(shuffled(range(len(items)), seed, purpose)[:count])]


def split(examples: Sequence[E], share: float, seed: int, purpose: str = "validation") -> tuple[list[E], list[E]]:
    """Hold out a random share of the rows. Gives the rest, which keeps a row of every label, and the held-out ones."""
    order = shuffled(range(len(examples)), seed, purpose)
    last_of_label = {examples[i].label: i for i in order}
    held_out = [i for i in order if i != last_of_label[examples[i].label]][: max(1, round(share * len(order)))]
    if not held_out:
        raise UserError(f"{len(order)} rows are too few to hold out a {purpose} split: give more data")
    taken = set(held_out)
    return [examples[i] for i in order if i not in taken], [examples[i] for i in held_out]


def batches(indices: Iterable[int], batch_size: int, seed: int, epoch: int) -> list[list[int]]:
    """The rows' indices, shuffled into one epoch's batches."""
    order = shuffled(indices, seed, f"epoch {epoch}")
    return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
