"""The one splitter. Every split and every fold comes from `draw`, and none has rows on both sides that share a key."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nflkit import data
from nflkit.rows.copies import hash_of
from nflkit.rows.relation import keys_of
from nflkit.rows.row import Row


class Split(NamedTuple):
    """Indices of rows. A row that belongs with rows on both sides is in neither list."""

    learnt: list[int]
    held_out: list[int]


def draw(rows: Sequence[Row], share: float, seed: int, purpose: str, as_format_4: bool = False) -> Split:
    """Draw whole groups until about this share of each label's rows is held out. Every label keeps a row.

    A run of format 4 took the groups in another order, and must go on with the split that it began with.
    """
    if any(row.group is None for row in rows):  # the paper's data are split as the paper splits them
        numbered = [replace(row, number=i) for i, row in enumerate(rows)]
        rest, held_out = data.split(numbered, share, seed, purpose)
        return Split([row.number or 0 for row in rest], [row.number or 0 for row in held_out])
    sizes: dict[int | None, dict[int, int]] = defaultdict(dict)  # each group's rows under each label
    for row in rows:
        sizes[row.group][row.label] = sizes[row.group].get(row.label, 0) + 1
    totals = Counter(row.label for row in rows)
    wanted = {label: max(1, round(share * count)) for label, count in totals.items()}
    taken = dict.fromkeys(totals, 0)
    chosen = set()

    def take(group: int | None) -> None:
        if all(taken[label] + count < totals[label] for label, count in sizes[group].items()):
            chosen.add(group)
            for label, count in sizes[group].items():
                taken[label] += count

    def brings_nearer(group: int | None) -> bool:
        change = 0.0
        for label, count in sizes[group].items():
            missing = wanted[label] - taken[label]
            change += (abs(missing - count) - abs(missing)) / wanted[label]
        return change < 0

    # A group's turn depends on its own first text, so more rows or more files leave most of a split as it was.
    turn = {row.group: hash_of(f"{seed} {purpose} {row.first} {row.text}") for row in reversed(rows)}
    order = data.shuffled(sizes, seed, purpose) if as_format_4 else sorted(sizes, key=turn.__getitem__)
    for group in order:
        if brings_nearer(group):
            take(group)
    if not all(taken.values()):  # a label that has only large groups gets its smallest
        for group in sorted(order, key=lambda group: sum(sizes[group].values())):
            if group not in chosen and not all(taken[label] for label in sizes[group]):
                take(group)
    return Split(
        [i for i, row in enumerate(rows) if row.group not in chosen],
        [i for i, row in enumerate(rows) if row.group in chosen],
    )


def hold_out(
    rows: Sequence[Row], share: float, seed: int, purpose: str, may_cost_rows: bool = False, as_format_4: bool = False
) -> Split:
    """A draw, without the held-out rows that still belong with a learnt one, as a stock phrase does.

    If threads and users cross, that leaves hardly any. With `may_cost_rows`, some users are then held out too. The
    held-out rows are those users' rows in the held-out threads, and the learnt rows are the others' in the others.
    """
    drawn = draw(rows, share, seed, purpose, as_format_4)
    if any(row.group is None for row in rows):
        return drawn
    learnt_keys = keys_of(rows[i] for i in drawn.learnt)
    held_out = [i for i in drawn.held_out if rows[i].keys.isdisjoint(learnt_keys)]
    if 2 * len(held_out) >= len(drawn.held_out) or not may_cost_rows:
        return Split(drawn.learnt, held_out)

    both = (share / 2) ** 0.5  # of the groups and of the crossing keys. More would leave too little to learn.
    drawn = draw(rows, both, seed, purpose)
    crossing = sorted(keys_of(rows[i] for i in drawn.learnt) & keys_of(rows[i] for i in drawn.held_out))
    stay = set(crossing) - set(data.sample(crossing, round(both * len(crossing)), seed, purpose))
    held_out = [i for i in drawn.held_out if rows[i].keys.isdisjoint(stay)]
    return Split(_apart_from(held_out, rows), held_out)


def folds(rows: Sequence[Row], count: int, seed: int) -> list[Split]:
    """Every row is held out once. Fewer groups than `count` give fewer folds."""
    rows = [replace(row, group=-1 - i) if row.group is None else row for i, row in enumerate(rows)]
    rest = list(range(len(rows)))
    parts = []
    for left in range(count, 1, -1):
        drawn = draw([rows[i] for i in rest], 1 / left, seed, f"fold {left}")
        parts.append([rest[i] for i in drawn.held_out])
        rest = [rest[i] for i in drawn.learnt]
    return [Split(_apart_from(part, rows), part) for part in (*parts, rest) if part]


def _apart_from(held_out: list[int], rows: Sequence[Row]) -> list[int]:
    """The other rows that belong with none of these."""
    keys = keys_of(rows[i] for i in held_out)
    taken = set(held_out)
    return [i for i, row in enumerate(rows) if i not in taken and row.keys.isdisjoint(keys)]
