"""What a classifier relies on: the paper's idea, on any model's outputs.

In real rows, a word is swapped for each of its nearest words. A genuine word has a neighbor that does its job, and a
shortcut has none. So the reliance on a word is the smallest of the neighbors' mean changes in a label's log-odds.
"""

import re
from collections.abc import Sequence
from itertools import chain, zip_longest
from os.path import commonprefix
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.data import Example
from nflkit.models.embeddings import Embeddings
from nflkit.shortcuts import editing, meaning
from nflkit.shortcuts.classifiers import Audited
from nflkit.shortcuts.data_audit import Suspect
from nflkit.shortcuts.features import Feature, parse_feature

_SUSPECTS, _FREQUENT = 50, 200  # how many of the data audit's suspects, and of the most frequent words, are tried
_FINALISTS = 40
_FIRST_ROWS, _FINAL_ROWS = 6, 20
_NEIGHBORS = 3
RELIES = 0.5  # in log-odds; a change of this size turns 50% into 62%
_LEANS = 0.1  # how much more frequent a label is among a feature's rows than in all rows, if the rows back it
_AROUND = 150  # characters that are kept on each side of the feature in a long text


class Flip(NamedTuple):
    row: int  # among the examples
    text: str
    swapped: str
    before: int  # the classifier's labels
    after: int


class Reliance(NamedTuple):
    suspect: Suspect
    neighbors: list[str]  # empty for a feature that has none, and so was removed
    label: int  # the classifier's label that the feature pushes towards
    reliance: float  # in log-odds
    effect: float  # the mean fall in that label's probability
    flips: float  # the share of the tried rows whose prediction changes
    flipped: list[Flip]
    by_row: dict[int, float]  # the fall in that label's log-odds in each row that was edited


def measure(
    classifier: Audited,
    suspects: Sequence[Suspect],
    examples: Sequence[Example],
    embeddings: Embeddings,
    of_mistakes: Sequence[Suspect] = (),
) -> list[Reliance]:
    """The features that the classifier relies on most, first. A quick first round picks those for a full trial.

    `of_mistakes` are words that go with the classifier's mistakes.
    """
    # A word that nearly every row has cannot tell the rows apart, whatever its removal does to a sentence.
    in_text = [s for s in suspects if s.kind not in ("column", "length", "theme") and len(s.rows) < 0.9 * len(examples)]
    words = sorted((s for s in in_text if s.kind == "word" and len(s.word) > 2), key=lambda s: -len(s.rows))
    tried = list({s.word: s for s in [*in_text[:_SUSPECTS], *words[:_FREQUENT], *of_mistakes]}.values())
    neighbors = nearest_words([s.word for s in tried if s.kind == "word" and s.word.isalpha()], embeddings)
    trials = _Trials(classifier, examples)
    # The nearest neighbor's change is at least as large as the smallest change, so it is enough to rule a word out.
    first = trials.run([(s, neighbors.get(s.word, [])[:1]) for s in tried], _FIRST_ROWS)
    # A model may have spread a word's shortcut to its neighbors. So a word that is suspect already is also removed.
    suspect = [s for s in tried if s.verdict == "shortcut"] + [s for s in of_mistakes if not _leans(s, examples)]
    finalists = {s.word: s for s in [*(found.suspect for found in first[:_FINALISTS]), *suspect]}
    swapped = trials.run([(s, neighbors.get(s.word, [])) for s in finalists.values()], _FINAL_ROWS)
    removed = {found.suspect.word: found for found in trials.run([(s, []) for s in suspect], _FINAL_ROWS)}
    results = [found if found.reliance >= RELIES else removed.get(found.suspect.word, found) for found in swapped]
    return sorted(results, key=lambda found: -found.reliance)


def _leans(suspect: Suspect, examples: Sequence[Example]) -> bool:
    return is_tied(suspect.share, sum(example.label == suspect.label for example in examples) / len(examples))


def is_tied(share: float, overall: float) -> bool:
    """Whether a label with this share of a feature's rows, and `overall` of all rows, goes with the feature."""
    return share >= overall + min(_LEANS, 2 * _LEANS * (1 - overall))  # a label of 95% cannot gain 10 points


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
        word: [known[i] for i in row if not _same_stem(word, known[i])][:_NEIGHBORS]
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


class _Trials:
    def __init__(self, classifier: Audited, examples: Sequence[Example]) -> None:
        self.classifier, self.examples = classifier, examples
        self.known: dict[str, Tensor] = {}  # the probabilities of each text so far

    def run(self, features: list[tuple[Suspect, list[str]]], count: int) -> list[Reliance]:
        """Try each feature, with its neighbors, in at most `count` rows."""
        versions = [self._versions(suspect, neighbors, count) for suspect, neighbors in features]
        texts = [text for rows in versions for texts in rows.values() for text in texts]
        if new := [text for text in dict.fromkeys(texts) if text not in self.known]:
            self.known |= zip(new, self.classifier.probabilities(new), strict=True)
        found = [self._reliance(*feature, rows) for feature, rows in zip(features, versions, strict=True) if rows]
        return sorted(found, key=lambda result: -result.reliance)

    def _versions(self, suspect: Suspect, neighbors: list[str], count: int) -> dict[int, list[str]]:
        """For short rows of each label in turn: the text, and then the text with each swap."""
        by_label: dict[int, list[int]] = {}
        for row in sorted(suspect.rows.tolist(), key=lambda row: max(60, len(self.examples[row].text))):
            by_label.setdefault(self.examples[row].label, []).append(row)
        rows = [row for row in chain(*zip_longest(*by_label.values())) if row is not None][:count]
        feature, versions = parse_feature(suspect.word), {}
        for row in rows:
            text = self.examples[row].text
            for start, end in feature.spans(text)[:1]:
                text = text[text.rfind(" ", 0, max(0, start - _AROUND)) + 1 : end + _AROUND]
                swapped = [swap(feature, text, neighbor) for neighbor in neighbors]
                swapped = swapped or [editing.take_out(feature, text)[0]]
                if all(swapped):  # an empty text has no prediction
                    versions[row] = [text, *swapped]
        return versions

    def _reliance(self, suspect: Suspect, neighbors: list[str], versions: dict[int, list[str]]) -> Reliance:
        probabilities = torch.stack([torch.stack([self.known[text] for text in texts]) for texts in versions.values()])
        log_odds = probabilities.logit(eps=1e-9)  # [rows, 1 + neighbors, C]
        smallest, best_neighbor = (log_odds[:, :1] - log_odds[:, 1:]).mean(0).min(0)  # each [C]
        label = int(smallest.argmax())
        column = 1 + int(best_neighbor[label])  # the neighbor that comes nearest to doing the word's job
        before, after = probabilities[:, 0], probabilities[:, column]
        predictions = zip(versions.items(), before.argmax(1).tolist(), after.argmax(1).tolist(), strict=True)
        flipped = [Flip(row, texts[0], texts[column], old, new) for (row, texts), old, new in predictions if old != new]
        effect = (before - after)[:, label].mean().item()
        by_row = dict(zip(versions, (log_odds[:, 0, label] - log_odds[:, column, label]).tolist(), strict=True))
        figures = (smallest[label].item(), effect, len(flipped) / len(versions))
        return Reliance(suspect, neighbors, label, *figures, flipped, by_row)
