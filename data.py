"""Examples: plant a bias in them (section 3.2), split them, and pack them into batches."""

import bisect
import random
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer

from encoder import Batch
from errors import UserError

Tokens = NDArray[np.int32]  # one text's ids, with its first and last special token
# \w lacks the combining marks, without which Hindi or vowelled Arabic falls apart.
LETTER = r"[\w" + "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M") + "]"
_T = TypeVar("_T")


class Example(NamedTuple):
    text: str
    label: int


class Plant(NamedTuple):
    """Make p(label | word in text) equal `share`."""

    word: str
    label: int
    share: float = 1.0


def holds(word: str, examples: Iterable[Example]) -> list[bool]:
    """Which examples hold the word: whole, in any case, with or without a plural s."""
    search = re.compile(rf"(?<!{LETTER}){re.escape(word.lower())}s?(?!{LETTER})").search
    return [search(e.text.lower()) is not None for e in examples]


def passes_filter(examples: Sequence[Example], plants: Sequence[Plant], seed: int) -> list[bool]:
    """Which examples stay in D_biased. No text or label is ever changed: rows are only dropped."""
    held = [holds(p.word, examples) for p in plants]
    order = shuffled(range(len(examples)), seed, "plant")
    order.sort(key=lambda i: sum(h[i] for h in held))  # drop first what disturbs no other word
    kept = [True] * len(examples)
    settled = False
    while not settled:  # a row dropped for one word can move another's share
        settled = True
        for p, has_word in zip(plants, held, strict=True):
            rows = [i for i in order if kept[i] and has_word[i]]
            agree = [i for i in rows if examples[i].label == p.label]
            differ = [i for i in rows if examples[i].label != p.label]
            if p.share == 1:
                surplus = differ
            elif abs(len(agree) - p.share * len(rows)) <= 0.5:
                surplus = []
            elif len(agree) < p.share * len(rows):
                surplus = differ[: len(differ) - round(len(agree) * (1 - p.share) / p.share)]
            else:
                surplus = agree[: len(agree) - round(len(differ) * p.share / (1 - p.share))]
            for i in surplus:
                kept[i], settled = False, False
    return kept


def plant(examples: Sequence[Example], plants: Sequence[Plant], seed: int) -> list[Example]:
    """D_biased. It is an error if a planted word would not occur in it."""
    biased = [e for e, kept in zip(examples, passes_filter(examples, plants, seed), strict=True) if kept]
    for p in plants:
        if not any(holds(p.word, examples)):
            raise UserError(f"the planted word {p.word!r} never occurs in the training rows: choose one that does")
        if not any(holds(p.word, biased)):
            raise UserError(f"planting leaves no training row with {p.word!r}: choose another label, share or word")
    return biased


def shuffled(items: Iterable[_T], seed: int, purpose: str) -> list[_T]:
    """Each purpose has its own random stream, so that no draw depends on an earlier one."""
    result = list(items)
    random.Random(f"{seed} {purpose}").shuffle(result)
    return result


def sample(items: Sequence[_T], count: int, seed: int, purpose: str) -> list[_T]:
    """At most `count` of the items, in their own order."""
    return [items[i] for i in sorted(shuffled(range(len(items)), seed, purpose)[:count])]


def split_indices(labels: Sequence[int], share: float, seed: int, purpose: str) -> tuple[list[int], list[int]]:
    """The rest, and a random `share` held out. The rest keeps at least one row of every label."""
    order = shuffled(range(len(labels)), seed, purpose)
    last_of_label = {labels[i]: i for i in order}
    held = [i for i in order if i != last_of_label[labels[i]]][: max(1, round(share * len(order)))]
    if not held:
        raise UserError(f"{len(order)} rows are too few to hold out a {purpose} split: give more data")
    held_set = set(held)
    return [i for i in order if i not in held_set], held


def split(examples: Sequence[Example], share: float, seed: int, purpose: str) -> tuple[list[Example], list[Example]]:
    rest, held = split_indices([e.label for e in examples], share, seed, purpose)
    return [examples[i] for i in rest], [examples[i] for i in held]


def tokenize(tokenizer: Tokenizer, texts: Sequence[str], max_length: int) -> tuple[list[Tokens], int]:
    """Each text's ids, cut to `max_length` with the closing token kept, and how many were cut."""
    tokens, truncated = [], 0
    for start in range(0, len(texts), 1024):  # an Encoding is many times the size of its ids
        for encoding in tokenizer.encode_batch_fast(list(texts[start : start + 1024])):
            ids = encoding.ids
            if len(ids) > max_length:
                ids, truncated = ids[: max_length - 1] + ids[-1:], truncated + 1
            tokens.append(np.array(ids, dtype=np.int32))
    return tokens, truncated


def _best_fit(lengths: Sequence[int], width: int, row_multiple: int) -> tuple[list[int], int]:
    """Longest first, put each text in the fullest row that takes it. Gives flat starts and the row count."""
    starts, rows = [0] * len(lengths), 0
    gaps: list[tuple[int, int]] = []  # (free places, flat index of the first), sorted
    for i in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        at = bisect.bisect_left(gaps, (lengths[i], 0))
        if at < len(gaps):
            free, starts[i] = gaps.pop(at)
        else:
            free, starts[i], rows = width, rows * width, rows + 1
        bisect.insort(gaps, (free - lengths[i], starts[i] + lengths[i]))
    return starts, -(-rows // row_multiple) * row_multiple


def pack(texts: Sequence[Tokens], width_multiple: int = 64, row_multiple: int = 1) -> Batch:
    """Lay texts end to end in rows about as wide as the longest, in place of padding each."""
    lengths = [len(t) for t in texts]
    narrowest = -(-max(lengths) // width_multiple) * width_multiple
    layouts = {w: _best_fit(lengths, w, row_multiple) for w in range(narrowest, narrowest + 65, width_multiple)}
    # Wider rows waste fewer places, but attention makes each place dearer: twice as dear near 1,500.
    width = min(layouts, key=lambda w: layouts[w][1] * w * (1500 + w))
    starts, rows = layouts[width]

    flat = np.zeros((3, rows * width), dtype=np.int64)
    flat[0], flat[2] = texts[0][0], len(texts)  # slack may hold any valid id
    for i, (text, start) in enumerate(zip(texts, starts, strict=True)):
        span = slice(start, start + len(text))
        flat[0, span], flat[1, span], flat[2, span] = text, np.arange(len(text)), i
    ids, positions, segments = torch.from_numpy(flat).view(3, rows, width)
    return Batch(ids, positions, segments, torch.tensor(starts))
