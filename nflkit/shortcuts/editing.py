"""Taking a feature out of a text, and putting it into another."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nflkit.data import Example, shuffled
from nflkit.shortcuts.features import Feature, length
from nflkit.text import UNSPACED

# Brackets, a comma, a dash or the rest of a contraction go with the feature. Left behind, they would mark its place.
_OPENING = '([{<"“'
_CLOSING = re.compile(r'(?:[\'’][a-z]+)?[)\]}>"”,:;，：]*\s*(?:[-–—]\s+)?')
_HEADING_WORDS = 6
_SENTENCE_START = re.compile(r"^|(?<=[.!?]\s)|(?<=[。！？\n])")
_WORD_START = re.compile(rf"^|(?<=[\s{UNSPACED}])|\Z")


class Piece(NamedTuple):
    text: str
    place: float  # from 0 at the start of its text to 1 at the end
    starts_sentence: bool = False


def take_out(feature: Feature, text: str, with_heading: bool = False) -> tuple[str, list[Piece]]:
    """The text without the feature, and the pieces that were taken from it."""
    rest, taken, done = "", [], 0
    spans = feature.spans(text)
    if with_heading and _ends_a_heading(text, spans):
        spans[0] = (0, spans[0][1])
    for start, end in spans:
        before = text[done:start].rstrip(_OPENING)
        closing = _CLOSING.match(text, max(end, done))
        assert closing is not None  # it also matches nothing
        if text.startswith((".", "!", "?"), closing.end()):  # nor may a space be left before the sentence's end
            rest = (rest + before).rstrip()
        else:
            rest += before
        taken.append((text[done + len(before) : closing.end()].strip(), len(rest)))
        done = closing.end()
    if not taken:
        return text, []
    rest += text[done:]
    starts = {match.start() for match in _SENTENCE_START.finditer(rest)}
    return rest.strip(), [Piece(piece, at / max(1, len(rest)), at in starts) for piece, at in taken if piece]


def _ends_a_heading(text: str, spans: Sequence[tuple[int, int]]) -> bool:
    """Whether the feature's first place is a few words into the text, and closes them with a dash or a colon."""
    if not spans:
        return False
    start, end = spans[0]
    return length(text[:start]) <= _HEADING_WORDS and text[:end].endswith(("-", "–", "—", ":", "："))


def put_in(text: str, pieces: Sequence[Piece]) -> str:
    """Put each piece between the words or sentences of a text, as near as can be to where it stood in its own."""
    for piece in pieces:
        starts = (_SENTENCE_START if piece.starts_sentence else _WORD_START).finditer(text)
        wanted = piece.place * len(text)
        at = min((match.start() for match in starts), key=lambda start: abs(start - wanted))
        text = _join(_join(text[:at], piece.text), text[at:])
    return text


def _join(left: str, right: str) -> str:
    needs_no_space = not left or not right or re.search(rf"[\s{UNSPACED}]", left[-1] + right[0])
    return left + right if needs_no_space else f"{left} {right}"


def deal_anew(feature: Feature, examples: Sequence[Example], seed: int) -> list[str]:
    """The texts, with the feature's occurrences moved to random rows. It is as frequent as before, but says nothing.

    If it nearly always ends a heading, as in `Ann wrote:`, the heading goes with it. Left behind, that would mark it.
    """
    endings = [_ends_a_heading(e.text, spans) for e in examples if (spans := feature.spans(e.text))]
    with_heading = sum(endings) >= 0.9 * len(endings)
    rests, pieces = zip(*(take_out(feature, example.text, with_heading) for example in examples), strict=True)
    dealt = shuffled(pieces, seed, f"deal {feature.spelling}")
    return [put_in(rest, some) for rest, some in zip(rests, dealt, strict=True)]
