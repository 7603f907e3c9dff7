"""Taking a feature out of a text, and putting it into another."""

import random
import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from nflkit.data import shuffled
from nflkit.features.features import Feature, length
from nflkit.rows.row import Row
from nflkit.text import UNSPACED
from nflkit.thresholds import HEADING_WORDS, USUALLY

# Brackets, a comma, a dash or the rest of a contraction go with the feature. Left behind, they would mark its place.
_OPENING = '([{<"“'
_CLOSING = re.compile(r'(?:[\'’][a-z]+)?[)\]}>"”,:;，：]*\s*(?:[-–—]\s+)?')
_SENTENCE_START = re.compile(r"^|(?<=[.!?]\s)|(?<=[。！？\n])")
_WORD_START = re.compile(rf"^|(?<=[\s{UNSPACED}])|\Z")


class Piece(NamedTuple):
    text: str
    place: float  # from 0 at the start of its text to 1 at the end
    starts_sentence: bool = False


def take_out(feature: Feature, text: str, with_heading: bool = False) -> tuple[str, list[Piece]]:
    """The text without the feature, and the pieces that were taken from it."""
    parts: list[str] = []  # of the text that stays
    taken, size, done = [], 0, 0
    spans = feature.spans(text)
    if with_heading and _ends_a_heading(text, spans):
        spans[0] = (0, spans[0][1])
    for start, end in spans:
        before = text[done:start].rstrip(_OPENING)
        closing = _CLOSING.match(text, max(end, done))
        assert closing is not None  # it also matches nothing
        if before:
            parts.append(before)
            size += len(before)
        if parts and text.startswith((".", "!", "?"), closing.end()):  # nor may a space be left before a full stop
            size -= len(parts[-1]) - len(parts[-1].rstrip())
            parts[-1] = parts[-1].rstrip()
        taken.append((text[done + len(before) : closing.end()].strip(), size))
        done = closing.end()
    if not taken:
        return text, []
    rest = "".join(parts) + text[done:]
    starts = {match.start() for match in _SENTENCE_START.finditer(rest)}
    return rest.strip(), [Piece(piece, at / max(1, len(rest)), at in starts) for piece, at in taken if piece]


def _ends_a_heading(text: str, spans: Sequence[tuple[int, int]]) -> bool:
    """Whether the feature's first place is a few words into the text, and closes them with a dash or a colon."""
    if not spans:
        return False
    start, end = spans[0]
    return length(text[:start]) <= HEADING_WORDS and text[:end].endswith(("-", "–", "—", ":", "："))


def put_in(text: str, pieces: Sequence[Piece]) -> str:
    """Put each piece between the words or sentences of a text, as near as can be to where it stood in its own."""
    sentences, words = ([match.start() for match in starts.finditer(text)] for starts in (_SENTENCE_START, _WORD_START))
    places = []
    for piece in pieces:
        starts, wanted = sentences if piece.starts_sentence else words, piece.place * len(text)
        after = bisect_left(starts, wanted)
        places.append(min(starts[max(0, after - 1) : after + 1], key=lambda start: abs(start - wanted)))
    parts, done = [], 0
    for at, piece in sorted(zip(places, pieces, strict=True), key=lambda pair: pair[0]):
        parts += [text[done:at], piece.text]
        done = at
    return _join([part for part in [*parts, text[done:]] if part])


def _join(parts: list[str]) -> str:
    """The parts with a space between them, where they have none and their script uses spaces."""
    spaced = parts[:1]
    for left, right in pairwise(parts):
        spaced.append(right if re.search(rf"[\s{UNSPACED}]", left[-1] + right[0]) else f" {right}")
    return "".join(spaced)


def shuffle_feature(feature: Feature, examples: Sequence[Row], seed: int) -> list[str]:
    """The texts, with the feature's occurrences moved to random rows. It is as frequent as before, but says nothing.

    If it nearly always ends a heading, as in `Ann wrote:`, the heading goes with it. Left behind, that would mark it.
    """
    endings = [_ends_a_heading(e.text, spans) for e in examples if (spans := feature.spans(e.text))]
    with_heading = sum(endings) >= USUALLY * len(endings)
    rests, pieces = zip(*(take_out(feature, example.text, with_heading) for example in examples), strict=True)
    moved = shuffled(pieces, seed, f"deal {feature.spelling}")
    return [put_in(rest, some) for rest, some in zip(rests, moved, strict=True)]


def swap_themes(themes: Sequence[Feature], texts: Sequence[str], seed: int, purpose: str) -> list[str]:
    """The texts, each with its words of these themes replaced by those of a random other text."""
    either = Feature("", "theme", words=frozenset().union(*(theme.words for theme in themes)))
    spans = [either.spans(text) for text in texts]
    donors = [[text[start:end] for start, end in found] for text, found in zip(texts, spans, strict=True) if found]
    rng, swapped = random.Random(f"{seed} {purpose}"), []
    for text, found in zip(texts, spans, strict=True):
        words, parts, done = rng.choice(donors) if found else [], [], 0
        for start, end in found:
            parts += [text[done:start], rng.choice(words)]
            done = end
        swapped.append("".join(parts) + text[done:])
    return swapped
