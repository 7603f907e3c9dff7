"""Splits that do not leak. A family is a set of rows that must stay on one side: copies, or the rows of one group."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from nflkit import data
from nflkit.data import Example
from nflkit.errors import UserError
from nflkit.tables import copies
from nflkit.tables.columns import column_values, plain_name
from nflkit.terminal import listed, log
from nflkit.text import joined
from nflkit.thresholds import NEAR_COPY

_SHARED = 0.5  # of a near copy's runs of words. In a split it does little harm to take too many texts for copies.
_FEWEST_GROUPS = 10
_SIDES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SIDES |= dict.fromkeys(("validation", "valid", "val", "dev"), "validation")
_GROUP_NAME = re.compile(
    r"(thread|conversation|conv|dialog|dialogue|chat|session|ticket|case|document|doc|article|patient|user|author"
    r"|customer|group)[_-]?(id|no|number|key|uuid)|thread|conversation|dialogue|session"
)


def hold_out(examples: Sequence[Example], share: float, seed: int, purpose: str) -> tuple[list[int], list[int]]:
    """The indices of the rest, and of about this share of each label's rows. No family is on both sides."""
    if any(example.family is None for example in examples):  # the paper's data are split as the paper splits them
        return data.split_indices([example.label for example in examples], share, seed, purpose)
    sizes: dict[int | None, Counter[int]] = defaultdict(Counter)  # each family's rows under each label
    for example in examples:
        sizes[example.family][example.label] += 1
    totals = Counter(example.label for example in examples)
    wanted = {label: max(1, round(share * rows)) for label, rows in totals.items()}
    taken: Counter[int] = Counter()
    chosen = set()

    def take(family: int | None) -> None:
        if all(taken[label] + rows < totals[label] for label, rows in sizes[family].items()):  # some must be left
            chosen.add(family)
            taken.update(sizes[family])

    def brings_nearer(family: int | None) -> bool:
        missing = {label: wanted[label] - taken[label] for label in sizes[family]}
        return sum((abs(gap - sizes[family][c]) - abs(gap)) / wanted[c] for c, gap in missing.items()) < 0

    order = data.shuffled(sizes, seed, purpose)
    for family in order:
        if brings_nearer(family):
            take(family)
    for family in sorted(order, key=lambda family: sizes[family].total()):  # for a label that has only large families
        if family not in chosen and not all(taken[label] for label in sizes[family]):
            take(family)
    rest = [i for i, example in enumerate(examples) if example.family not in chosen]
    return rest, [i for i, example in enumerate(examples) if example.family in chosen]


def split(examples: Sequence[Example], share: float, seed: int, purpose: str) -> tuple[list[Example], list[Example]]:
    rest, held_out = hold_out(examples, share, seed, purpose)
    return [examples[i] for i in rest], [examples[i] for i in held_out]


def with_families(examples: Sequence[Example], groups: Sequence[str | None] = ()) -> list[Example]:
    """The examples, each with its family. `groups` has each row's value in the group column, if there is one."""
    texts, firsts = [joined(example.input) for example in examples], [example.first for example in examples]
    # Pairs that share their first text belong together, unless that is one of a few topics.
    ties = [*copies.equal_pairs(groups), *copies.equal_pairs(firsts if _can_group(firsts) else ())]
    found = copies.families(len(texts), chain(ties, copies.near_pairs(texts, _SHARED)))
    if any(groups) and 2 * max(Counter(found).values()) > len(texts):
        # Stock phrases such as "Thanks!" chain the groups together. `unseen` keeps those out of the held-out rows.
        found = copies.families(len(texts), ties)
    labels = {example.label for example in examples}
    if len(set(found)) < min(2 * len(labels), len(set(texts))):
        log.warning("nearly all texts are near copies of each other, so a split keeps only exact copies together")
        found = copies.families(len(texts), chain(ties, copies.equal_pairs(texts)))
    return [replace(example, family=family) for example, family in zip(examples, found, strict=True)]


def _can_group(values: Sequence[str | None]) -> bool:
    filled = [value for value in values if value]
    return _FEWEST_GROUPS <= len(set(filled)) < len(filled)


def group_column(examples: Sequence[Example], given: str | None) -> str | None:
    """The column whose groups stay on one side: the given one, else one that plainly names threads or the like."""
    if given:
        return None if given == "none" else given
    values = {name: column_values(examples, name) for name in examples[0].columns}
    names = [name for name in values if _can_group(values[name])]
    plain = [name for name in names if _GROUP_NAME.fullmatch(plain_name(name))]
    found = min(plain, key=lambda name: len(set(values[name])), default=None)  # a user's group holds their threads
    if found:
        log.info(f"rows with the same {found!r} stay on one side of each split: --group-column none turns this off")
    if doubtful := [name for name in names if name != found and _shares_labels(values[name], examples)]:
        log.warning(
            f"rows with the same {listed(doubtful)} mostly share their label. If they belong together, as a thread's"
            " do, a split between them flatters the figures: name the column with --group-column"
        )
    return found


def _shares_labels(values: Sequence[str | None], examples: Sequence[Example]) -> bool:
    """Whether rows with the same value differ in their labels under half as often as any two rows do."""
    pairs = [(examples[a].label, examples[b].label) for a, b in copies.equal_pairs(values) if a != b]
    by_chance = 1 - sum((rows / len(examples)) ** 2 for rows in Counter(e.label for e in examples).values())
    return len(pairs) >= _FEWEST_GROUPS and sum(a != b for a, b in pairs) < by_chance / 2 * len(pairs)


def marked_sides(examples: Sequence[Example], given: str | None) -> dict[str, list[Example]]:
    """The training, validation and test rows, as a column marks them. With no such column, all are training rows."""
    sides: dict[str, list[Example]] = {"train": [], "validation": [], "test": []}
    for name in [] if given == "none" else [given] if given else examples[0].columns:
        values = [value or "" for value in column_values(examples, name, must_exist=True)]
        marks = [_SIDES.get(value) for value in values]
        if None not in marks and "train" in marks and (given or len(set(marks)) > 1):
            for example, mark in zip(examples, marks, strict=True):
                sides[str(mark)].append(example)
            log.info(f"the column {name!r} marks {', '.join(f'{len(v):,} {k}' for k, v in sides.items() if v)} rows")
            return sides
        problem = f"the column {name!r} has the values {listed(sorted(set(values)))}"
        if given:
            raise UserError(f"--split-column: {problem}: mark each row train, validation or test, and some train")
        if len(set(values)) > 1 and ("train" in marks or re.search("split|fold|holdout|is_test", plain_name(name))):
            log.warning(f"{problem}, and is not used: to split by it, mark each row train, validation or test")
    return sides | {"train": list(examples)}


def warn_of_near_copies(train: Sequence[Example], others: Sequence[Example], what: str) -> None:
    """Rows that the user set apart stay, as they may differ from a training text in just what matters."""
    seen = fingerprints(train)
    family = copies.near_copies(
        [e.input for e in (*train, *(e for e in others if by_wording(e) not in seen))], NEAR_COPY
    )
    if near := sum(first < len(train) for first in family[len(train) :]):
        log.warning(f"{near:,} of the {what} are near copies of training texts, which may flatter the figures")


def exactly(example: Example) -> str:
    return copies.fingerprint("=" + " ".join(joined(example.input).split()))


def by_wording(example: Example) -> str:
    return copies.fingerprint(copies.wording(joined(example.input)))


def fingerprints(examples: Sequence[Example]) -> set[str]:
    """What a run keeps of the texts that it learnt from: a hash of each text, and one of its wording."""
    return {*map(exactly, examples), *map(by_wording, examples)}


def unseen(examples: Sequence[Example], seen: Collection[str], what: str) -> list[Example]:
    """The examples that are no copy of a text with these fingerprints. `what` names them in the warning."""
    kept = [example for example in examples if by_wording(example) not in seen]
    if not kept and (kept := [example for example in examples if exactly(example) not in seen]):
        log.warning(f"all {what} are near copies of training texts, which flatters the figures")
    if len(kept) < len(examples):
        log.warning(f"left out {len(examples) - len(kept):,} of {len(examples):,} {what}, as they were trained on")
    return kept
