"""Copies and near copies among texts, found from hashes of their trigrams: their runs of three words."""

import hashlib
import re
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from nflkit.text import FORMS, UNSPACED, WORD
from nflkit.thresholds import COMMON_SHARE, COMMON_TEXTS, NEAR_COPY, OWN_PASSAGE, SHORTEST_FRAGMENT

_AT_ONCE = 200  # texts, whose words then fit in a CPU's cache
_PIECE = re.compile(f"{WORD.pattern}|[{UNSPACED}]")
_NUMBER = re.compile(r"\d\d*(?:[.,:/-]\d+)*")  # a pattern that opens with one digit is searched for much faster
_VARYING = re.compile(f"{FORMS['link']}|{FORMS['mention']}|{_NUMBER.pattern}")
_SYMBOLS_TO_SPACES = bytes(code if WORD.match(chr(code)) else ord(" ") for code in range(256))


def hash_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


@lru_cache(maxsize=500_000)
def without_varying(chunk: str) -> str:
    """The words in a piece of text without spaces, with a 0 for each number, link or mention."""
    return " ".join(_PIECE.findall(_VARYING.sub("0", chunk.casefold())))


def _words_without_varying(text: str) -> str:
    lower = text.lower()
    if text.isascii() and "@" not in lower and "://" not in lower and "www." not in lower:  # the same, but faster
        return b" ".join(_NUMBER.sub("0", lower).encode().translate(_SYMBOLS_TO_SPACES).split()).decode()
    return " ".join(filter(None, map(without_varying, text.split())))


def wording(text: str) -> str:
    """What a text shares with its copies in another case, or with other numbers, links, names or punctuation.

    Where those parts are half of a text or more, as in a list of links, they are what it says, and they stay.
    """
    words = _words_without_varying(text)
    if 2 * words.count("0") > words.count(" "):
        words = " ".join(_PIECE.findall(text.casefold()))
    return words or text


def trigrams(wordings: Sequence[str]) -> list[np.ndarray]:
    """For each text, a hash of every three words in a row."""
    odd = np.uint64(0x9E3779B97F4A7C15)  # any large odd number will do
    found = []
    for first in range(0, len(wordings), _AT_ONCE):
        texts = [words.encode().split() for words in wordings[first : first + _AT_ONCE]]
        ids = np.fromiter(map(zlib.crc32, chain.from_iterable(texts)), np.uint64)
        hashes = ((((ids[:-2] * odd + ids[1:-1]) * odd + ids[2:]) * odd) >> np.uint64(32)).astype(np.uint32)
        start = 0
        for words in texts:
            found.append(hashes[start : start + max(0, len(words) - 2)])
            start += len(words)
    return found


def near_copies(texts: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """Pairs of near copies among different texts, which are given as trigrams and sorted with the longest first.

    Two texts are near copies if most words of the shorter lie in trigrams that the longer has too.
    """
    if not any(map(len, texts)):
        return []
    index = _Index(texts)
    pairs: list[tuple[int, int]] = []
    own = index.words_in(index.is_telling)
    # Comparing all texts with each other would take too long. A text is compared with the two that are likeliest to be
    # its source: by the longest text that has each of its trigrams, and by the next longer one.
    for candidates in (index.longest_holder, index.next_longer_holder):
        sources = index.most_voted(candidates)
        shared = index.words_in(index.is_telling & index.also_in(sources))
        needed = np.maximum(own, np.minimum(own[sources], SHORTEST_FRAGMENT))
        copies = np.flatnonzero((sources >= 0) & (shared > 0) & (shared >= NEAR_COPY * needed))
        pairs += zip(copies.tolist(), sources[copies].tolist(), strict=True)
    return pairs


class _Index:
    """Every trigram of every text, end to end. Each array has a value for each of those places."""

    def __init__(self, texts: Sequence[np.ndarray]) -> None:
        self.count = len(texts)
        self.holder = np.repeat(np.arange(len(texts), dtype=np.int32), [len(text) for text in texts])
        places = np.arange(len(self.holder), dtype=np.uint64)
        sorted_places = np.sort(np.concatenate(texts).astype(np.uint64) << np.uint64(32) | places)
        self._order = sorted_places.astype(np.uint32).astype(np.int32)  # the places, by trigram and then by text
        hashes = (sorted_places >> np.uint64(32)).astype(np.uint32)
        holders = self.holder[self._order]
        is_new_trigram = np.r_[True, hashes[1:] != hashes[:-1]]
        is_new_holder = is_new_trigram | np.r_[True, holders[1:] != holders[:-1]]
        trigram = np.cumsum(is_new_trigram, dtype=np.int32) - 1
        self._sorted_holders = holders
        self._entries = trigram.astype(np.int64) * self.count + holders  # ascending
        self.longest_holder = self._by_place(holders[is_new_trigram][trigram])
        self.next_longer_holder = self._by_place(np.where(is_new_trigram, holders, np.roll(holders, 1)))
        self.is_telling = self._is_telling(self._by_place(np.bincount(trigram[is_new_holder])[trigram]))

    def _by_place(self, in_sorted_order: np.ndarray) -> np.ndarray:
        values = np.empty_like(in_sorted_order)
        values[self._order] = in_sorted_order
        return values

    def _is_telling(self, holders: np.ndarray) -> np.ndarray:
        """A signature or a dateline may be a shortcut, and must not make its texts count as one.

        Such a passage is in many texts, each of which also says something of its own. A text that was copied many times
        says nothing else. So a trigram is passed over if it is far more common than its text's rarest passage.
        """
        # For each place, how many texts have the commonest trigram that touches the passage which starts there
        by_place = holders.copy()
        for shift in range(1, OWN_PASSAGE):
            is_same_text = self.holder[shift:] == self.holder[:-shift]
            np.maximum(by_place[:-shift], holders[shift:] * is_same_text, out=by_place[:-shift])
            if shift < 3:
                np.maximum(by_place[shift:], holders[:-shift] * is_same_text, out=by_place[shift:])
        # A passage must fit in its text. Only the last trigram starts none, unless it is the only one.
        is_last = np.r_[self.holder[1:] != self.holder[:-1], True]
        is_first = np.r_[True, is_last[:-1]]
        by_place[is_last & ~is_first] = self.count
        rarest = np.minimum.reduceat(by_place, np.flatnonzero(is_first))[np.cumsum(is_first) - 1]
        return holders <= np.maximum(2 * rarest, max(COMMON_TEXTS, COMMON_SHARE * self.count))

    def most_voted(self, candidates: np.ndarray) -> np.ndarray:
        """For each text, the other text that most of its telling trigrams name, or -1."""
        counts = self.is_telling & (candidates != self.holder)
        pairs, votes = np.unique(
            self.holder[counts].astype(np.int64) * self.count + candidates[counts], return_counts=True
        )
        voters, named = np.divmod(pairs, self.count)
        best = np.full(self.count, -1, dtype=np.int64)
        np.maximum.at(best, voters, votes * self.count + named)
        return np.where(best < 0, -1, best % self.count)

    def also_in(self, sources: np.ndarray) -> np.ndarray:
        """For each place, whether the source of its text has that trigram too."""
        is_shared = np.empty(len(self._entries), dtype=bool)
        for start in range(0, len(is_shared), 100_000):  # small parts need no fresh memory
            part = slice(start, start + 100_000)
            holders = self._sorted_holders[part]
            own_sources = sources[holders]
            wanted = self._entries[part] - holders + own_sources
            near = self._entries[max(0, self._entries.searchsorted(wanted.min()) - 1) :]
            near = near[: near.searchsorted(wanted.max()) + 1]
            is_shared[part] = (near.take(near.searchsorted(wanted), mode="clip") == wanted) & (own_sources >= 0)
        return self._by_place(is_shared)

    def words_in(self, is_chosen: np.ndarray) -> np.ndarray:
        """For each text, how many of its words lie in the chosen trigrams."""
        places = np.flatnonzero(is_chosen)
        holders = self.holder[places]
        new_words = np.where(np.diff(holders, prepend=-1) > 0, 3, np.diff(places, prepend=0).clip(max=3))
        return np.bincount(holders, new_words, minlength=self.count)


def connected(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """For each of so many items, the first of all those that these pairs connect it with."""
    parent = list(range(count))

    def root(item: int) -> int:
        while parent[item] != item:
            parent[item] = parent[parent[item]]
            item = parent[item]
        return item

    for pair in pairs:
        first, second = sorted(map(root, pair))
        parent[second] = first
    return [root(item) for item in range(count)]
