"""What a classifier relies on: the paper's idea, on any model's outputs.

In real rows, a word is swapped for each of its nearest words. A genuine word has a neighbor that does its job, and a
shortcut has none. So the reliance on a word is the smallest of the neighbors' mean changes in a label's log-odds.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.features import editing
from nflkit.features.features import Feature, parse_feature
from nflkit.models.embeddings import Embeddings
from nflkit.rows.row import Row
from nflkit.shortcuts import meaning
from nflkit.shortcuts.candidates import Suspect
from nflkit.shortcuts.classifiers import Audited
from nflkit.thresholds import CORRELATED, LEANING, NEIGHBORS, USUALLY

_SUSPECTS, _FREQUENT = 50, 200  # how many of the data audit's suspects, and of the most frequent words, are tried
_FINALISTS = 40
_FIRST_ROWS, _FINAL_ROWS = 6, 20
_AROUND = 150  # characters that are kept on each side of the feature in a long text


class Flip(NamedTuple):
    """A row whose prediction changes with the feature."""

    row: int | None
    text: str
    swapped: str
    before: int  # the classifier's labels
    after: int


class Reliance(NamedTuple):
    suspect: Suspect
    label: int | None  # the classifier's label that the feature pushes towards; None if it could not be tried
    reliance: float  # in log-odds
    effect: float  # the mean fall in that label's probability
    flips: float  # the share of the tried rows whose prediction changes
    neighbors: Sequence[str] = ()  # none for a feature that was removed
    flipped: Sequence[Flip] = ()
    by_row: dict[int, float] = {}  # the fall in that label's log-odds in each row that was edited

    @property
    def is_edited(self) -> bool:
        return bool(self.by_row)


class Model:
    """A classifier's probabilities for examples, each computed when it is first needed."""

    def __init__(self, classifier: Audited, examples: Sequence[Row]) -> None:
        self.classifier = classifier
        self.rows = examples
        self.labels = np.array([example.label for example in examples])
        self._known: dict[Any, Tensor] = {}

    def of(self, examples: Sequence[Row]) -> Tensor:
        if new := [text for text in dict.fromkeys(example.input for example in examples) if text not in self._known]:
            self._known |= zip(new, self.classifier.probabilities(new), strict=True)
        return torch.stack([self._known[example.input] for example in examples])

    def of_rows(self, rows: np.ndarray) -> Tensor:
        return self.of([self.rows[row] for row in rows.tolist()])

    def is_correlated(self, suspect: Suspect, label: int | None) -> bool:
        """Whether the label goes with the feature in these rows. A label of 95% cannot gain 10 points."""
        share, overall = (self.labels[suspect.rows] == label).mean(), (self.labels == label).mean()
        return bool(share >= overall + CORRELATED * min(1, 2 * (1 - overall)))


def measure(
    model: Model, suspects: Sequence[Suspect], embeddings: Embeddings, of_mistakes: Sequence[Suspect]
) -> list[Reliance]:
    """The features that the classifier relies on most. A quick first round picks those for a full trial.

    `of_mistakes` are words that go with the classifier's mistakes.
    """
    # A word that nearly every row has cannot tell the rows apart, whatever its removal does to a sentence.
    in_text = [
        s for s in suspects if s.tokens and s.kind not in ("theme", "side") and len(s.rows) < USUALLY * len(model.rows)
    ]
    words = sorted((s for s in in_text if s.kind == "word" and len(s.word) > 2), key=lambda s: -len(s.rows))
    tried = list(dict.fromkeys([*in_text[:_SUSPECTS], *words[:_FREQUENT], *of_mistakes]))
    neighbors = nearest_words([s.word for s in tried if s.kind == "word" and s.word.isalpha()], embeddings)
    # The nearest neighbor's change is at least as large as the smallest change, so it is enough to rule a word out.
    first = _try(model, {s: neighbors.get(s.word, [])[:1] for s in tried}, _FIRST_ROWS)
    # A model may have spread a word's shortcut to its neighbors. So a word that is suspect already is also removed.
    suspect = [s for s in tried if s.verdict == "shortcut"] + [
        s for s in of_mistakes if not model.is_correlated(s, s.label)
    ]
    finalists = [*(found.suspect for found in first[:_FINALISTS]), *suspect]
    swapped = _try(model, {s: neighbors.get(s.word, []) for s in finalists}, _FINAL_ROWS)
    removed = {found.suspect: found for found in _try(model, {s: [] for s in suspect}, _FINAL_ROWS)}
    return [found if found.reliance >= LEANING else removed.get(found.suspect, found) for found in swapped]


def nearest_words(words: Sequence[str], embeddings: Embeddings) -> dict[str, list[str]]:
    """Each word's nearest whole words by input embedding. Its own other forms share its shortcut, and are left out.

    A word that the tokenizer splits has no embedding of its own, and gets no neighbors: its pieces' would be nonsense.
    """
    tokenizer = embeddings.tokenizer
    entries = [entry.strip() for entry in tokenizer.decode_batch([[i] for i in range(tokenizer.get_vocab_size())])]
    entries = sorted({entry for entry in entries if entry.isalpha() and entry == entry.lower()})
    pieces = tokenizer.encode_batch_fast([" " + entry for entry in entries], add_special_tokens=False)
    whole = {entry: piece.ids[0] for entry, piece in zip(entries, pieces, strict=True) if len(piece.ids) == 1}
    words = [word for word in words if len(tokenizer.encode(" " + word, add_special_tokens=False).ids) == 1]
    if not words or not whole:
        return {}
    known, centre = list(whole), embeddings.table.mean(0)
    table = F.normalize(embeddings.table[list(whole.values())] - centre)
    nearest = (F.normalize(meaning.embed(words, embeddings) - centre) @ table.T).topk(min(30, len(known))).indices
    return {
        word: [known[i] for i in row if not _same_stem(word, known[i])][:NEIGHBORS]
        for word, row in zip(words, nearest.tolist(), strict=True)
    }


def _same_stem(word: str, other: str) -> bool:
    return word in other or other in word or len(commonprefix([word, other])) >= 4


def swap(feature: Feature, text: str, neighbor: str) -> str:
    """The text with the neighbor in each of the word's places."""
    assert feature.pattern is not None

    def like(match: re.Match[str]) -> str:
        if text.startswith(("'t", "’t"), match.end()):  # `can't` is another word than `can`
            return match[0]
        word = neighbor + ("s" if len(match[0]) > len(feature.spelling) and not neighbor.endswith("s") else "")
        return word.upper() if match[0].isupper() else word.capitalize() if match[0].istitle() else word

    return feature.pattern.sub(like, text)


def _try(model: Model, features: dict[Suspect, list[str]], count: int) -> list[Reliance]:
    """Try each feature, with its neighbors, in at most `count` rows. The strongest come first."""
    versions = {suspect: rows for suspect in features if (rows := _versions(model, suspect, features[suspect], count))}
    if versions:  # all at once, which is faster
        model.of([example for rows in versions.values() for some in rows.values() for example in some])
    found = [_reliance(model, suspect, features[suspect], rows) for suspect, rows in versions.items()]
    return sorted(found, key=lambda result: -result.reliance)


def _versions(model: Model, suspect: Suspect, neighbors: list[str], count: int) -> dict[int, list[Row]]:
    """For short rows of each label in turn: the row, and then the row with each swap.

    If both texts of a pair have the feature, changing it in one would change the true label. Such rows are left out.
    """
    feature, versions = parse_feature(suspect.word), {}
    by_label: dict[int, list[int]] = {}
    for row in sorted(suspect.rows.tolist(), key=lambda row: max(60, len(model.rows[row].text))):
        if not feature.spans(model.rows[row].first or ""):
            by_label.setdefault(model.rows[row].label, []).append(row)
    for row in [row for row in chain(*zip_longest(*by_label.values())) if row is not None][:count]:
        text = model.rows[row].text
        for start, end in feature.spans(text)[:1]:
            text = text[text.rfind(" ", 0, max(0, start - _AROUND)) + 1 : end + _AROUND]
            swapped = [swap(feature, text, neighbor) for neighbor in neighbors] or [editing.take_out(feature, text)[0]]
            if all(swapped):  # an empty text has no prediction
                versions[row] = [replace(model.rows[row], text=one) for one in (text, *swapped)]
    return versions


def _reliance(model: Model, suspect: Suspect, neighbors: list[str], versions: dict[int, list[Row]]) -> Reliance:
    probabilities = torch.stack([model.of(some) for some in versions.values()])
    log_odds = probabilities.logit(eps=1e-9)  # [rows, 1 + neighbors, C]
    smallest, best_neighbor = (log_odds[:, :1] - log_odds[:, 1:]).mean(0).min(0)  # each [C]
    label = int(smallest.argmax())
    column = 1 + int(best_neighbor[label])  # the neighbor that comes nearest to doing the word's job
    before, after = probabilities[:, 0], probabilities[:, column]
    predictions = zip(versions.values(), before.argmax(1).tolist(), after.argmax(1).tolist(), strict=True)
    flipped = [
        Flip(some[0].number, some[0].text, some[column].text, old, new) for some, old, new in predictions if old != new
    ]
    effect = (before - after)[:, label].mean().item()
    by_row = dict(zip(versions, (log_odds[:, 0, label] - log_odds[:, column, label]).tolist(), strict=True))
    return Reliance(
        suspect, label, smallest[label].item(), effect, len(flipped) / len(versions), neighbors, flipped, by_row
    )
