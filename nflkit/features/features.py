"""A feature is anything that a row has or lacks. The audit prints these spellings, and --watch and --debias read them.

monday, 周二, "(Reuters) -"   a word, characters of a script without spaces, a symbol or a phrase
re:\\d+/10                     a regular expression
form:link                     any link; also form:hashtag and form:mention
theme:pan,kitchen,coffee      these words, and words like them
column:source=web             a value of another column
length:>40                    more than so many words

These give every row a value, and each value is a group:

column:source                 the row's value in that column
side:hypothesis               the label that this column of a pair points to alone
pair:overlap                  whether the share of words that a pair has in common is low, medium or high
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from nflkit.errors import UserError
from nflkit.features.bayes import Bayes
from nflkit.features.sentence_encoder import sentence_encoder
from nflkit.rows import splits
from nflkit.rows.row import Row, column_values
from nflkit.rows.word_counts import WordCounts, count_bags
from nflkit.tables.columns import plain_name, plain_value
from nflkit.terminal import listed
from nflkit.text import FORMS, UNSPACED, WORD, fold, tokens_of, word_pattern

MOST_GROUPS = 200  # values of a column
_FOLDS = 5
_PREFIXES = ("re:", "form:", "theme:", "column:", "length:", "side:", "pair:")
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")


class Side(NamedTuple):
    """One of the two columns of a pair, and what the training rows say of its tokens."""

    name: str
    is_first: bool
    counts: WordCounts
    labels: Sequence[str]
    is_of_these_rows: bool = False  # whether it will be asked about the very rows that were counted

    def logits(self, examples: Sequence[Row]) -> Tensor:
        """[N, C]: what this side says alone. No row is judged by counts that include it."""
        bags = [set(tokens_of((example.first or "") if self.is_first else example.text)) for example in examples]
        if not self.is_of_these_rows:
            return Bayes(self.counts, len(self.labels), bags).logits()
        logits = torch.empty(len(bags), len(self.labels))
        for learnt, held_out in splits.folds(examples, _FOLDS, seed=0):
            counts = count_bags((bags[row] for row in learnt), (examples[row].label for row in learnt))
            logits[held_out] = Bayes(counts, len(self.labels), [bags[row] for row in held_out]).logits()
        return logits


def sides_of(examples: Sequence[Row], names: Sequence[str], labels: Sequence[str]) -> list[Side]:
    """Both sides of these training rows, or none if they are not pairs."""
    texts = ([example.first or "" for example in examples], [example.text for example in examples])
    truth = [example.label for example in examples]
    counts = (count_bags((set(tokens_of(text)) for text in side), truth) for side in texts)
    return [Side(name, i == 0, next(counts), labels, is_of_these_rows=True) for i, name in enumerate(names)]


@dataclass(frozen=True)
class Feature:
    """Make one with `parse_feature`."""

    spelling: str
    kind: str  # "literal", or the spelling's prefix
    pattern: re.Pattern[str] | None = None
    words: frozenset[str] = frozenset()  # of a theme, folded, and with their plurals
    name: str = ""  # of a column, or the number of words of a length
    value: str | None = None  # None: all values
    side: Side | None = field(default=None, compare=False)

    @property
    def is_in_text(self) -> bool:
        return bool(self.pattern or self.words)

    @property
    def has_values(self) -> bool:
        return self.kind in ("column", "side", "pair") and self.value is None

    @property
    def makes_groups(self) -> bool:
        """Whether it says where a row came from, as a theme or a whole column does."""
        return self.has_values or self.kind == "theme"

    def covers(self, part: str) -> bool:
        """Whether this is the spelling of the feature, or of one of its values."""
        return part == self.spelling or (self.has_values and part.startswith(f"{self.spelling}="))

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where the feature stands in a text. A column or a length stands nowhere."""
        if self.words:
            return [match.span() for match in WORD.finditer(text) if fold(match[0]) in self.words]
        try:
            return [match.span() for match in self.pattern.finditer(text) if match[0]] if self.pattern else []
        except KeyboardInterrupt as stop:  # some regular expressions take for ever on some texts
            raise KeyboardInterrupt(f"stopped while searching the texts for {self.spelling}") from stop

    def values(self, examples: Sequence[Row]) -> Sequence[str | None]:
        if self.side:
            return [plain_value(self.side.labels[i]) for i in self.side.logits(examples).argmax(1).tolist()]
        if self.kind == "pair":
            return [("low", "medium", "high", "high")[int(3 * overlap(example))] for example in examples]
        return column_values(examples, self.name)

    def holds(self, examples: Sequence[Row]) -> list[bool]:
        if self.kind == "literal":
            return [example.holds(self.spelling) for example in examples]
        if self.kind == "length":
            return [length(example.text) > int(self.name) for example in examples]
        if self.words:
            return [not self.words.isdisjoint(WORD.findall(fold(example.text))) for example in examples]
        if self.pattern:
            return [bool(self.spans(example.text)) for example in examples]
        return [value is not None and self.value in (None, value) for value in self.values(examples)]

    def parts(self, examples: Sequence[Row]) -> dict[str, list[bool]]:
        """Which rows hold it, by its spelling. If it has values, which rows hold each of them."""
        values = self.values(examples) if self.has_values else []
        present = sorted({value for value in values if value is not None})
        if len(present) > MOST_GROUPS:
            raise UserError(f"{self.spelling} has {len(present):,} values: groups need {MOST_GROUPS} or fewer")
        parts = {f"{self.spelling}={one}": [value == one for value in values] for one in present}
        return parts or {self.spelling: self.holds(examples)}


def length(text: str) -> int:
    """The number of words. In a script without spaces, each character counts as one."""
    return len((text if text.isascii() else _UNSPACED_CHARACTER.sub(" x ", text)).split())


def overlap(pair: Row) -> float:
    """Of the words in either text, the share that is in both."""
    first, second = (
        {token for token in tokens_of(text) if token[0].isalnum()} for text in (pair.first or "", pair.text)
    )
    return len(first & second) / max(1, len(first | second))


def theme_words(spelling: str) -> list[str]:
    return [fold(word.strip()) for word in spelling.removeprefix("theme:").split(",") if word.strip()]


def parse_feature(spelling: str, sides: Sequence[Side] = ()) -> Feature:
    kind, _, rest = spelling.partition(":")
    if not spelling.strip():
        raise UserError("a feature is empty: give a word, a phrase or a pattern")
    if not spelling.startswith(_PREFIXES):
        return Feature(spelling, "literal", word_pattern(spelling))
    if kind in ("column", "side", "pair"):
        whole_names = [side.name for side in sides if kind == "side" and rest.startswith(side.name)]  # may hold = too
        cut = max(map(len, whole_names), default=0)
        name, equals, value = rest[cut:].partition("=")
        name = (rest[:cut] + name).strip()
        feature = Feature(spelling, kind, name=name, value=plain_value(value) if equals else None)
        side = next((side for side in sides if plain_name(side.name) == plain_name(name)), None)
        if kind == "column" and not name:
            raise UserError(f"{spelling}: write column:NAME for a whole column, or column:NAME=VALUE")
        if kind != "column" and not (side if kind == "side" else sides and name == "overlap"):
            known = listed(["pair:overlap", *(f"side:{side.name}" for side in sides)])
            raise UserError(f"{spelling}: " + (f"these pairs have {known}" if sides else "these rows are not pairs"))
        return replace(feature, side=side) if kind == "side" else feature
    if kind == "form":
        if rest not in FORMS:
            raise UserError(f"{spelling}: the forms are {listed([f'form:{name}' for name in FORMS])}")
        return Feature(spelling, kind, re.compile(FORMS[rest], re.IGNORECASE))
    if kind == "theme":
        words = theme_words(spelling)
        if not words or not all(WORD.fullmatch(word) for word in words):
            raise UserError(f"{spelling}: write a theme as single words with commas, as in theme:pan,kitchen,coffee")
        words += sentence_encoder().like(words)
        return Feature(spelling, kind, words=frozenset([*words, *(word + "s" for word in words if len(word) > 1)]))
    if kind == "length":
        if not (limit := re.fullmatch(r"\s*>\s*(\d{1,9})", rest)):
            raise UserError(f"{spelling}: write a length as 'length:>40', with the quotes in a shell")
        return Feature(spelling, kind, name=limit[1])
    if not rest:
        raise UserError("re: needs a regular expression after the colon, as in 're:\\d+/10'")
    try:
        # Without the look behind, a search would start anew at each digit of a long number.
        return Feature(spelling, kind, re.compile(rf"(?<!\d){rest}" if rest.startswith(r"\d+") else rest))
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"{spelling} is not a regular expression ({error}): correct it") from error


def spell_literal(text: str) -> str:
    """The spelling of a piece of text. It becomes a regular expression if a command line would misread it."""
    text = " ".join(text.split())
    if text == "auto":  # --debias would take that for the audit's list, and a feature matches in any case
        return "Auto"
    if text.isprintable() and not text.startswith((*_PREFIXES, "-")):
        return text
    pieces = (re.escape(c) if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    start, end = (r"\b" if c.isascii() and c.isalnum() else "" for c in (text[0], text[-1]))
    return "re:(?i)" + start + "".join(pieces).replace("\\ ", r"\s*") + end
