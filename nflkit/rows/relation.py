"""Which rows belong together. A model that has learnt one of them cannot be judged on another.

Rows belong together if they share a key. They get one for each of these:

- their text, with all its copies and near copies. A pair and its reverse have the same;
- their value in each group column, such as a thread's or a patient's id;
- each text of a pair on its own, unless its column holds only a few topics.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nflkit.errors import UserError
from nflkit.rows import copies
from nflkit.rows.copies import hash_of
from nflkit.rows.row import Fingerprint, Key, Row, column_values
from nflkit.tables.columns import plain_name
from nflkit.terminal import listed, log
from nflkit.text import joined
from nflkit.thresholds import FEWEST_GROUPS, LARGEST_GROUP

COLUMN, TEXT, SIDE = range(3)  # the kinds of key
_GROUP_NAME = re.compile(
    r"(thread|conversation|conv|dialog|dialogue|chat|session|ticket|case|document|doc|article|patient|user|author"
    r"|customer|group)[_-]?(id|no|number|key|uuid)|thread|conversation|dialogue|session|patient"
)


def group_columns(rows: Sequence[Row], given: Sequence[str], must_exist: bool = True) -> list[str]:
    """The given columns, or else all that plainly name threads, patients or the like."""
    if "none" in given:
        if len(given) > 1:
            raise UserError("--group-column takes either none or columns, not both")
        return []
    for name in given if must_exist else ():
        column_values(rows, name, must_exist=True)
    names = {plain_name(name): name for row in rows for name in row.columns}
    return list(given) or [name for plain, name in sorted(names.items()) if _GROUP_NAME.fullmatch(plain)]


def warn_of_possible_groups(rows: Sequence[Row], used: Sequence[str]) -> None:
    """Name each other column whose rows differ in their labels under half as often as any two rows do."""
    by_chance = 1 - sum((count / len(rows)) ** 2 for count in Counter(row.label for row in rows).values())
    doubtful = []
    for name in rows[0].columns:
        first_label: dict[str, int] = {}
        differs = []
        for row, value in zip(rows, column_values(rows, name), strict=True):
            if value in first_label:
                differs.append(row.label != first_label[value])
            elif value:
                first_label[value] = row.label
        is_enough = min(len(first_label), len(differs)) >= FEWEST_GROUPS
        if is_enough and sum(differs) < by_chance / 2 * len(differs) and plain_name(name) not in map(plain_name, used):
            doubtful.append(name)
    if doubtful:
        log.warning(
            f"rows with the same {listed(doubtful)} mostly share their label. If they belong together, as a thread's"
            " do, a split between them flatters the metrics: name the column with --group-column"
        )


def exact_hash(row: Row) -> int:
    return hash_of("=" + " ".join(joined(row.input).split()))


def fingerprints(rows: Sequence[Row], columns: Sequence[str] = ()) -> list[Fingerprint]:
    """`columns` are the group columns."""
    wordings = [[copies.wording(text) for text in (row.first, row.text) if text is not None] for row in rows]
    trigrams = iter(copies.trigrams([words for sides in wordings for words in sides]))
    groups: list[list[int]] = [[] for _ in rows]
    for name in columns:
        spelling = re.sub("[_-]", "", plain_name(name))  # thread_id and threadId are one column
        for own, value in zip(groups, column_values(rows, name), strict=True):
            if value:
                own.append(hash_of(spelling + "=" + value.removeprefix("'")))  # a sheet guards some values with that
    found = []
    for row, sides, own in zip(rows, wordings, groups, strict=True):
        hashes = tuple(map(hash_of, sides))
        whole = hashes[0] if len(sides) == 1 else hash_of(" ".join(sides))
        found.append(Fingerprint(exact_hash(row), whole, hashes, tuple(next(trigrams) for _ in sides), tuple(own)))
    return found


class Relation(NamedTuple):
    keys: list[frozenset[Key]]  # for each row, those that it shares with another
    copy_of: list[int]  # a number that a row shares with its copies and near copies


def relate(prints: Sequence[Fingerprint]) -> Relation:
    """The result does not depend on the order of the rows."""
    copy_of = find_copies(prints)
    pairs = [one.sides for one in prints if len(one.sides) == 2]
    is_topic = [len({pair[side] for pair in pairs}) < FEWEST_GROUPS for side in (0, 1)]
    all_keys = []
    for one, text in zip(prints, copy_of, strict=True):
        keys = {(TEXT, text), *((COLUMN, group) for group in one.groups)}
        if len(one.sides) == 2:
            keys |= {(SIDE, wording) for side, wording in enumerate(one.sides) if not is_topic[side]}
        all_keys.append(keys)
    holders = Counter(key for keys in all_keys for key in keys)
    return Relation([frozenset(key for key in keys if holders[key] > 1) for keys in all_keys], copy_of)


def find_copies(prints: Sequence[Fingerprint]) -> list[int]:
    """For each row, a number that its copies share. Two pairs are copies only if both texts are, in either order."""
    trigrams_of = {side: some for one in prints for side, some in zip(one.sides, one.trigrams, strict=True)}
    texts = sorted(trigrams_of, key=lambda side: (-len(trigrams_of[side]), side))
    near = copies.near_copies([trigrams_of[text] for text in texts])
    family_of = dict(zip(texts, copies.connected(len(texts), near), strict=True))

    # A run of an earlier format has only a row's exact hash and its wording, so those join rows too.
    first_row: dict[object, int] = {}
    same = []
    for row, one in enumerate(prints):
        families = tuple(sorted(family_of[side] for side in one.sides))
        for mark in (one.exact, one.wording, families or one.exact):
            if (first := first_row.setdefault(mark, row)) != row:
                same.append((row, first))
    components = copies.connected(len(prints), same)
    name: dict[int, int] = {}
    for one, component in zip(prints, components, strict=True):
        name[component] = min(one.exact, name.get(component, one.exact))
    return [name[component] for component in components]


def groups_of(keys: Sequence[frozenset[Key]]) -> list[int]:
    """For each row, the first row of the group that a split moves as one.

    Keys can chain: `Thanks!` is in every thread, and a user writes in many. A split could not part such a chain. So a
    key joins its rows' groups only while the result stays small, and the splitter deals with the keys that are left.
    """
    rows_of: dict[Key, list[int]] = defaultdict(list)
    for row, own in enumerate(keys):
        for key in own:
            rows_of[key].append(row)
    group = list(range(len(keys)))
    members: dict[int, list[int]] = {}
    for key in sorted(rows_of, key=lambda key: (key[0], len(rows_of[key]), key[1])):
        parts = {group[row] for row in rows_of[key]}
        size = sum(len(members.get(part, [part])) for part in parts)
        if len(parts) > 1 and size <= max(len(rows_of[key]), LARGEST_GROUP * len(keys)):
            first = min(parts)
            members[first] = [row for part in parts for row in members.pop(part, [part])]
            for row in members[first]:
                group[row] = first
    return group


def keys_of(rows: Iterable[Row]) -> set[Key]:
    return {key for row in rows for key in row.keys}


def unrelated(judges: Sequence[Row], learnt: set[Key]) -> list[Row]:
    """The one check for leaks: the rows that share no key with any row that was learnt."""
    return [row for row in judges if row.keys.isdisjoint(learnt)]
