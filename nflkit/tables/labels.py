"""From labels as a file spells them to classes: which spellings are one class, and which are no class at all."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from nflkit.errors import UserError
from nflkit.terminal import listed, log

MAX_CLASSES = 10_000
# How pandas, SQL, JSON and spreadsheets write a value that they do not have
_MISSING = {"nan", "<na>", "null", "<null>", "(null)", "\\n", "[]", "{}", "(blank)"}
_MISSING |= {"#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!", "#spill!", "#calc!"}
LABEL_THEM = "label its texts with plain predict.py --run RUN --data FILE"
_AS_WRITTEN = "add --labels-are-classes to take each label as written"


def bare(label: str) -> str:
    """The label without invisible marks of direction, and without the brackets of a list that holds only it."""
    label = re.sub("[\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]", "", label).strip()
    alone = re.fullmatch(r"""\[\s*(?:"([^"]+)"|'([^']+)'|(-?\d+))\s*\]""", label)
    return next(filter(None, alone.groups())) if alone else label


def label_key(label: str) -> str:
    """What all spellings of a label share: `Positive` and `positive`, or `1` and `1.0`."""
    label = unicodedata.normalize("NFKC", bare(label))  # full-width digits and letters
    whole = re.fullmatch(r"([+-]?[0-9]{1,18})(?:\.0*|,00?)?", label)
    if whole:
        return str(int(whole[1]))
    if re.fullmatch(r"-?[0-9](\.[0-9]+)?[eE]\+0[0-9]", label) and float(label).is_integer():  # as NumPy saves them
        return str(int(float(label)))
    if re.fullmatch(r"-?[0-9]+\.[0-9]+", label):
        return label.rstrip("0")
    return re.sub(r"(?<=\w)\.$", "", " ".join(label.casefold().split()))


def find_label(spelling: str, labels: Sequence[str]) -> int | None:
    """The index of the label that is spelt so, else of the only one with the same key."""
    if spelling in labels:
        return labels.index(spelling)
    key = label_key(spelling)
    alike = [i for i, label in enumerate(labels) if label_key(label) == key]
    return alike[0] if len(alike) == 1 else None


def unlabelled(path: str, sign: str) -> UserError:
    """The error for a file that was to measure a model, and has no labels."""
    return UserError(f"{path} seems to have no labels, as {sign}: measure on a labelled file, or {LABEL_THEM}")


@dataclass
class LabelColumn:
    """The spellings in a file's label column, each with its number of rows and the first of them."""

    path: str
    name: str
    as_written: bool  # --labels-are-classes
    rows: Counter[str] = field(default_factory=Counter)
    first_row: dict[str, int] = field(default_factory=dict)

    def add(self, spelling: str, number: int) -> None:
        self.rows[spelling] += 1
        self.first_row.setdefault(spelling, number)
        if len(self.rows) > MAX_CLASSES:
            raise UserError(
                f"{self._where(spelling)}: more than {MAX_CLASSES:,} different labels, so the column"
                f" {self.name!r} looks like ids or scores: choose another with --label-column"
            )

    def drop_missing(self, known: Sequence[str], optional: bool) -> Counter[str]:
        """Forget the spellings that stand for no label, and give their rows. A `known` label is never one of them."""
        keys = {spelling: label_key(spelling) for spelling in self.rows}
        gaps = set(_MISSING)
        if all(_has_letter_or_digit(key) for key in keys.values() if not _is_punctuation(key)):
            gaps |= set(filter(_is_punctuation, keys.values()))  # such as - or ?, unless the classes are + and -
        is_all_numbers = all(re.fullmatch(r"[-\d.,]+|true|false|n/?a|none", key) for key in set(keys.values()) - gaps)
        if is_all_numbers or optional:  # among the names of a training file, these may be classes
            gaps |= {"na", "n/a", "none"}
        known_keys = {label_key(label) for label in known}
        could_be_minus_one = any(key.isdigit() and key not in keys.values() for key in known_keys)
        is_coded_alike = set(keys.values()) <= known_keys | gaps | {"-1"} and not could_be_minus_one
        if optional and is_coded_alike:  # a file of -1 and 1 is no file of 0 and 1 that lacks some labels
            gaps.add("-1")
        dropped: Counter[str] = Counter()
        for spelling in [spelling for spelling, key in keys.items() if key in gaps - known_keys]:
            if self.as_written and not known:
                log.warning(f"{self._where(spelling)}: {spelling!r} is a class too: empty its cells if it means none")
            else:
                dropped[spelling] = self.rows.pop(spelling)
        return dropped

    def classes(self, class_names: Sequence[str]) -> list[str]:
        """The classes of a training file. They follow a ClassLabel's numbers, or else their own."""
        if self.as_written:
            labels = list(self.rows)
        else:
            self._check_one_label_a_row(known=())
            usual: dict[str, str] = {}
            for spelling in sorted(self.rows, key=lambda spelling: (-self.rows[spelling], spelling)):
                self._check_same_class(spelling, usual.setdefault(label_key(spelling), spelling))
            labels = [usual[key] for key in sorted(usual)]
            self._check_not_scores_or_ids(labels)
        if len(labels) == 1:
            raise UserError(f"{self.path} has only one class, {labels[0][:40]!r}: a classifier needs two or more")
        if set(labels) <= set(class_names):
            return list(class_names[: 1 + max(map(class_names.index, labels))])
        if all(re.fullmatch(r"-?\d+(\.\d+)?", label_key(label)) for label in labels):
            return sorted(labels, key=lambda label: (float(label_key(label)), label))
        return sorted(labels, key=lambda label: (label_key(label), label))

    def among(self, labels: list[str]) -> dict[str, int]:
        """The class of each spelling."""
        exact, index = {label: i for i, label in enumerate(labels)}, {}
        for spelling in self.rows:
            found = exact.get(spelling)
            if found is None and not self.as_written:
                found = find_label(spelling, labels)
                if found is None:
                    self._check_one_label_a_row(known=labels)
            if found is None and len(self.rows) == 1:
                raise unlabelled(self.path, f"every row has {spelling[:40]!r}, and the classes are {listed(labels)}")
            if found is None:
                raise UserError(
                    f"{self._where(spelling)}: the label {spelling[:40]!r} is not in the training data, and"
                    f" {self.rows[spelling]:,} of this file's rows have it. Training has {listed(labels)}, and this"
                    f" file {listed(sorted(self.rows))}: spell them alike, or to add a class, copy its rows into the"
                    " training file and train anew"
                )
            if _zeros(spelling) != _zeros(labels[found]):
                log.warning(f"{self._where(spelling)}: the label {spelling!r} is read as the class {labels[found]!r}")
            index[spelling] = found
        return index

    def _where(self, spelling: str) -> str:
        return f"{self.path}, row {self.first_row[spelling]}"

    def _check_same_class(self, spelling: str, usual: str) -> None:
        """Two spellings of one number may be two codes, as sections 3.1 and 3.10 are."""
        if _zeros(spelling) == _zeros(usual) or label_key(spelling).endswith(".5"):  # 4.5 and 4.50 are half stars
            return
        raise UserError(
            f"{self._where(spelling)}: the labels {usual!r} and {spelling!r} are the same number, but may be two codes:"
            f" spell them alike, or {_AS_WRITTEN}"
        )

    def _check_one_label_a_row(self, known: Sequence[str]) -> None:
        alone = {label_key(spelling) for spelling in self.rows if len(_parts(spelling)) == 1}
        with_commas = [spelling for spelling in self.rows if "," in spelling]
        # Half stars with decimal commas, such as 4,5, look like two labels. So does 1,0, unless there is a 0,0 too.
        decimal = r"-?\d+,[05]0?" if {"0,0", "0,00"} & set(with_commas) else r"-?\d+,50?"
        has_decimal_commas = all(re.fullmatch(decimal, spelling) for spelling in with_commas)
        doubtful = []
        for spelling in self.rows:
            if spelling in known or ("," in spelling and has_decimal_commas):
                continue
            parts = set(map(label_key, _parts(spelling)))
            if _is_collection(spelling) or (len(parts) > 1 and parts <= alone):
                raise UserError(
                    f"{self._where(spelling)}: {spelling[:60]!r} looks like several labels, and a row can have only"
                    f" one: keep one label in each row, or {_AS_WRITTEN}"
                )
            is_tight_list = len(parts) > 1 and " " not in spelling and not spelling[0].isdigit()
            if is_tight_list and parts & alone:
                doubtful.append(spelling)
        if doubtful:
            log.warning(f"{self._where(doubtful[0])}: {doubtful[0][:60]!r} is read as one label, not as several")

    def _check_not_scores_or_ids(self, labels: list[str]) -> None:
        fractions = [label for label in labels if re.fullmatch(r"[+-]?\d*[.,]\d+(e-\d+)?", label_key(label))]
        rows = self.rows.total()
        if len(fractions) > 5:  # half stars, 0.5 to 4.5, are still classes
            kind, odd, cure = "scores", fractions[0], "round them to classes, choose another"
        elif len(labels) > max(5, rows / 2):
            kind, odd, cure = "ids", labels[-1], "choose another"
        else:
            return
        raise UserError(
            f"{self._where(odd)}: the column {self.name!r} looks like {kind}, with {len(labels):,} values"
            f" such as {odd[:40]!r} in {rows:,} rows: {cure} with --label-column, or {_AS_WRITTEN}"
        )


def _has_letter_or_digit(label: str) -> bool:
    return any(character.isalnum() for character in label)


def _is_punctuation(label: str) -> bool:
    return all(unicodedata.category(character).startswith("P") for character in label)


def _zeros(label: str) -> tuple[int, int]:
    """The zeros that a number's value ignores and a code's does not: those that lead 007, and that end 3.10."""
    label = unicodedata.normalize("NFKC", label)
    number = re.fullmatch(r"[+-]?(0*)[0-9]+(?:[.,]0*|\.[0-9]*[1-9](0*))?", label)
    return (len(number[1]), len(number[2] or "")) if number else (0, 0)


def _parts(label: str) -> list[str]:
    return [
        part.strip() for part in re.split("[,;|#、/+&]| and ", unicodedata.normalize("NFKC", label)) if part.strip()
    ]


def _is_collection(label: str) -> bool:
    """Whether a label is an object or a list of several values, as JSON, Python or NumPy writes one."""
    if label[0] + label[-1] not in ("[]", "{}", "()"):
        return False
    inside = re.sub(r"\"[^\"]*\"|'[^']*'", "0", label[1:-1]).strip()  # each string becomes a number
    if (label[0] == "{" and ":" in inside) or inside.startswith(("[", "{")):
        return True
    return bool(re.fullmatch(r"[\w.-]+(\s*,\s*[\w.-]+)+|[\d.]+(\s+[\d.]+)+", inside))
