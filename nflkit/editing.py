"""Taking a feature out of a text, and putting it into another."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nflkit.data import Example, shuffled
from nflkit.features import Feature
from nflkit.text import UNSPACED

# Brackets, a comma, a dash or the rest of a contraction go with the feature. Left behind, they would mark its place.
_OPENING = '([{<"“'
_CLOSING = re.compile(r'(?:[\'’][a-z]+)?[)\]}>"”,:;，：]*\s*(?:[-–—]\s+)?')
_SENTENCE_START = re.compile(r"^|(?<=[.!?]\s)|(?<=[。！？\n])")
_WORD_START = re.compile(rf"^|(?<=[\s{UNSPACED}])|\Z")


class Piece(NamedTuple):
    text: str
    place: float  # from 0 at the start of its text to 1 at the end
    starts_sentence: bool = False


def take_out(feature: Feature, text: str) -> tuple[str, list[Piece]]:
    """The text without the feature, and the pieces that were taken from it."""
    rest, taken, done = "", [], 0
    for start, end in feature.spans(text):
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
    """The texts, with the feature's occurrences moved to random rows. It is as frequent as before, but says nothing."""
    rests, pieces = zip(*(take_out(feature, example.text) for example in examples), strict=True)
    dealt = shuffled(pieces, seed, f"deal {feature.spelling}")
    return [put_in(rest, some) for rest, some in zip(rests, dealt, strict=True)]
