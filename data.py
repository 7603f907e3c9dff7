"""Examples: plant a bias in them (section 3.2), measure its cost (section 5.2), split them, and make batches."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nflkit.encoder import Batch
from nflkit.errors import UserError
from nflkit.packing import choose_layout
from nflkit.text import texts_with

Tokens = NDArray[np.int32]  # one text's token ids, from <s> to </s>. A pair of texts has (id, type) for each token.
FEWEST_ROWS = 20  # the accuracy of a smaller group is mostly chance
T = TypeVar("T")


@dataclass(frozen=True, order=True, slots=True)
class Example:
    text: str
    label: int
    # The paper needs none of the fields below. They are for users' own files.
    number: int | None = field(default=None, compare=False)  # of its row
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)  # its values in the other columns
    first: str | None = None  # of a pair, whose second text is `text`
    family: int | None = field(default=None, compare=False)  # shared by rows that no split may separate

    @property
    def input(self) -> str | tuple[str, str]:
        return self.text if self.first is None else (self.first, self.text)

    def __iter__(self) -> Iterator[Any]:
        """An example unpacks as `text, label`."""
        return iter((self.text, self.label))


class Plant(NamedTuple):
    """A spurious word: make p(label | word in text) equal `share`. In the paper the share is always 1."""

    word: str
    label: int
    share: float = 1.0


def holds(word: str, examples: Iterable[Example]) -> list[bool]:
    """Which examples hold the word: whole, in any case, with or without a plural s."""
    return texts_with(word, [example.text for example in examples])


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
    while not settled:  # a row that is dropped for one word can change another word's share
        settled = True
        for planted, has_word in zip(plants, held, strict=True):
            rows = [i for i in order if kept[i] and has_word[i]]
            agree = [i for i in rows if examples[i].label == planted.label]
            differ = [i for i in rows if examples[i].label != planted.label]
            for i in rows_to_drop(agree, differ, planted.share):
                kept[i], settled = False, False
    return kept


def plant(examples: Sequence[Example], plants: Sequence[Plant], seed: int) -> list[Example]:
    """D_biased: the examples that are left when each word is tied to its label."""
    biased = [example for example, kept in zip(examples, passes_filter(examples, plants, seed), strict=True) if kept]
    for word, _, _ in plants:
        if not any(holds(word, examples)):
            raise UserError(f"the planted word {word!r} never occurs in the training rows: choose one that does")
        if not any(holds(word, biased)):
            raise UserError(f"planting leaves no training row with {word!r}: choose another label, share or word")
    return biased


def unbiased(examples: Sequence[Example], plants: Sequence[Plant], seed: int) -> list[Example]:
    """D_unbiased: a random sample as large as D_biased. The ideal model and DFR learn from it."""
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
    # Robust accuracy: on all test rows with a spurious word. Each label counts equally, as in a balanced sample.
    challenging = outcomes_by_label([any(rows[i] for rows in held.values()) for i in range(len(test))])
    robust = fmean(fmean(outcomes) for outcomes in challenging.values()) if challenging else None
    groups: list[dict[str, Any]] = [
        {"word": word, "label": labels[label], "count": len(outcomes), "accuracy": fmean(outcomes)}
        for word, rows in held.items()
        for label, outcomes in outcomes_by_label(rows).items()
    ]
    worst = worst_group(groups)
    return {
        "accuracy": fmean(correct),
        "biased_accuracy": biased,
        "robust_accuracy": robust,
        "gap": None if robust is None or biased is None else robust - biased,
        "worst_group_accuracy": worst["accuracy"] if worst else None,
        "groups": groups,
    }


def worst_group(groups: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    return min((g for g in groups if g["count"] >= FEWEST_ROWS), key=lambda g: g["accuracy"], default=None)


def shuffled(items: Iterable[T], seed: int, purpose: str) -> list[T]:
    """Each purpose has its own random stream, so that no draw depends on an earlier one."""
    result = list(items)
    random.Random(f"{seed} {purpose}").shuffle(result)
    return result


def sample(items: Sequence[T], count: int, seed: int, purpose: str) -> list[T]:
    """At most `count` of the items, in their own order."""
    return [items[i] for i in sorted(shuffled(range(len(items)), seed, purpose)[:count])]


def split_indices(labels: Sequence[int], share: float, seed: int, purpose: str) -> tuple[list[int], list[int]]:
    """Hold out a random share of the rows. Gives the rest, which keeps a row of every label, and the held-out ones."""
    order = shuffled(range(len(labels)), seed, purpose)
    last_of_label = {labels[i]: i for i in order}
    held_out = [i for i in order if i != last_of_label[labels[i]]][: max(1, round(share * len(order)))]
    if not held_out:
        raise UserError(f"{len(order)} rows are too few to hold out a {purpose} split: give more data")
    taken = set(held_out)
    return [i for i in order if i not in taken], held_out


def split(examples: Sequence[Example], share: float, seed: int, purpose: str) -> tuple[list[Example], list[Example]]:
    rest, held_out = split_indices([example.label for example in examples], share, seed, purpose)
    return [examples[i] for i in rest], [examples[i] for i in held_out]


class Rows(NamedTuple):
    """N tokenised examples. In the paper's experiments every weight is 1, every offset is 0, and all are used."""

    tokens: Any  # a list of Tokens. For NFL-F, the texts' features [N, D] take their place.
    labels: Tensor  # [N]
    weights: Tensor  # [N] how much each row counts
    offsets: Tensor  # [N, C] added to the logits in training; --debias puts a shortcut's own logits here
    by_epoch: Sequence[Sequence[int]] = ()  # for subsampling: each epoch's own rows, the same number in each
    examples: Sequence[Example] = ()  # that the tokens came from
    cells: Tensor | None = None  # [N] for group DRO: each row's pair of a group and a label

    def used_in(self, epoch: int) -> Sequence[int]:
        return self.by_epoch[epoch] if self.by_epoch else range(len(self.tokens))

    @classmethod
    def of(cls, tokens: list[Tokens], labels: Sequence[int]) -> "Rows":
        return cls(tokens, torch.tensor(labels), torch.ones(len(labels)), torch.zeros(len(labels), 1))


def batches(indices: Iterable[int], batch_size: int, seed: int, epoch: int) -> list[list[int]]:
    """The rows' indices, dealt into one epoch's random batches."""
    order = shuffled(indices, seed, f"epoch {epoch}")
    return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]


def pack(texts: Sequence[Tokens], width_multiple: int = 64, row_multiple: int = 1) -> Batch:
    """Lay texts end to end in rows. This gives the same outputs as padding each text, with far less to compute."""
    starts, rows, width = choose_layout([len(text) for text in texts], width_multiple, row_multiple)
    ids = np.full(rows * width, texts[0].flat[0], dtype=np.int64)  # padding may hold any valid id
    positions, types, segments = np.zeros_like(ids), np.zeros_like(ids), np.full_like(ids, len(texts))
    for i, (text, start) in enumerate(zip(texts, starts, strict=True)):
        span = slice(start, start + len(text))
        ids[span], types[span] = text.T if text.ndim == 2 else (text, 0)
        positions[span], segments[span] = np.arange(len(text)), i
    in_rows = [torch.from_numpy(values).view(rows, width) for values in (ids, positions, types, segments)]
    return Batch._make([*in_rows, torch.tensor(starts)])
