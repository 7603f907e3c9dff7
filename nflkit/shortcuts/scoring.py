"""Finds the candidates in labelled rows, and gives each its score. meaning.py explains the score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nflkit.data import Example
from nflkit.models.embeddings import Embeddings
from nflkit.shortcuts import candidates, meaning, word_families
from nflkit.shortcuts.candidates import Candidate
from nflkit.shortcuts.token_index import TokenIndex

NOTABLE = 2.5  # chance alone often gives a score below this
# The variance of a lean around its expected value. Embeddings say most about a single word.
_DOUBT = {"word": 0.05, "family": 0.3, "other": 0.8}
_MOST_GROWN = 100  # the suspects whose usual context is looked for
_FAMILY_WORDS = 4000


class Scored(NamedTuple):
    candidate: Candidate
    score: float
    counts: Tensor  # [C] its rows under each label
    expected: Tensor  # [C] the leans that its meaning predicts
    prior: Tensor  # [C] the labels' shares for a feature that says nothing
    doubt: float  # the variance of its lean around the expected one


class Scorer:
    def __init__(self, examples: Sequence[Example], index: TokenIndex, embeddings: Embeddings, min_count: int) -> None:
        """`index` is of the examples' texts. Here the C classes are only the labels that have rows."""
        self.examples, self.index, self.embeddings, self.min_count = examples, index, embeddings, min_count
        self.labels = np.unique([example.label for example in examples], return_inverse=True)[1]
        self.classes = int(self.labels.max()) + 1
        self.single = candidates.single_tokens(index)
        # A neutral word leans to the label with the longer texts. So the prior is each label's share of all words.
        all_rows = np.concatenate([np.arange(len(examples)), *(token.rows for token in self.single.values())])
        self.prior = torch.from_numpy(np.bincount(self.labels[all_rows]) / len(all_rows))
        self.words = sorted((c for c in self.single.values() if c.kind == "word"), key=lambda c: -len(c.rows))
        self.contractions = [token for token, text in enumerate(index.tokens) if "'" in text]
        self.centre = embeddings.table.mean(0)

    def count(self, features: Sequence[Candidate]) -> Tensor:
        """[F, C]: each feature's rows under each label."""
        counts = np.zeros((len(features), self.classes))
        for i, feature in enumerate(features):
            counts[i] = np.bincount(self.labels[feature.rows], minlength=self.classes)
        return torch.from_numpy(counts)

    def vectors(self, words: Sequence[Candidate]) -> Tensor:
        return meaning.embed([self.index.usual_forms[word.tokens[0]] for word in words], self.embeddings)

    def _singular(self, word: Candidate) -> Candidate:
        """The plain form of a plural or a possessive."""
        text = self.index.tokens[word.tokens[0]]
        plain = text[:-1].removesuffix("'")
        if len(text) > 3 and text.endswith("s") and self.index.id_of(plain) in self.single:
            return self._singular(self.single[self.index.id_of(plain)])
        return word

    def scored(self, features: Sequence[Candidate], expected: Tensor | None, kind: str) -> list[Scored]:
        counts, prior = self.count(features), self.prior
        if features and features[0].kind in ("column", "length"):  # a longer text is no likelier to have these
            prior = torch.from_numpy(np.bincount(self.labels) / len(self.labels))
        expected = torch.zeros_like(counts) if expected is None else expected
        scores = meaning.scores(counts, expected, prior, _DOUBT[kind])
        return [
            Scored(*found, prior, _DOUBT[kind])
            for found in zip(features, scores.tolist(), counts, expected, strict=True)
        ]

    def _frequent(self, features: Sequence[Candidate]) -> list[Candidate]:
        return [feature for feature in features if len(feature.rows) >= max(1, self.min_count)]

    def all_features(self) -> list[Scored]:
        """Highest score first. Features that need no embedding are expected not to lean at all."""
        symbols = [token for token in self.single.values() if token.kind == "symbol"]
        found = self._words_and_families() + self._phrases() + self.scored(self._frequent(symbols), None, "other")
        found = self._with_usual_context(sorted(found, key=lambda scored: -scored.score))
        for others in (candidates.number_shapes, candidates.column_values):
            found += self.scored(self._frequent(others(self.examples)), None, "other")
        by_length = self.scored(self._frequent(candidates.lengths(self.examples)), None, "other")
        found += [max(by_length, key=lambda scored: scored.score)] if by_length else []
        return sorted(found, key=lambda scored: -scored.score)

    def _words_and_families(self) -> list[Scored]:
        words = self._frequent(self.words)
        if not words:
            return []
        # A plural's rows are among its singular's, so it must not vouch for it. The two share one place.
        anchors = [word for word in words if self._singular(word) is word][: meaning.ANCHORS]
        counts = self.count(anchors)
        leans, variances = meaning.log_odds(counts, counts.sum(1, keepdim=True), self.prior)
        noise = variances.gather(1, meaning.z_scores(counts, self.prior).argmax(1, keepdim=True))[:, 0]
        model = meaning.MeaningModel(self.vectors(anchors), leans, noise)
        place_of = {word.tokens: place for place, word in enumerate(anchors)}

        def places(some: Sequence[Candidate]) -> Tensor:
            return torch.tensor([place_of.get(self._singular(word).tokens, -1) for word in some])

        expected = model.of_words(self.vectors([self._singular(word) for word in words]), places(words))
        best_form: dict[tuple[int, ...], Scored] = {}
        for scored in sorted(self.scored(words, expected, "word"), key=lambda scored: -scored.score):
            singular = self._singular(scored.candidate)
            if singular is scored.candidate or scored.score >= NOTABLE:  # a plural must earn its singular's place
                best_form.setdefault(singular.tokens, scored)

        pool = [w for w in self.words if self._singular(w) is w and len(self.index.tokens[w.tokens[0]]) > 2]
        pool = [word for word in pool if len(word.rows) > 1][:_FAMILY_WORDS]
        vectors, found, means = self.vectors(pool), [], []
        kernel = model.kernel(vectors)
        for group in word_families.group_words(model.unit(vectors)):
            members = [pool[i] for i in group]
            family, rows = (
                word_families.as_family(members, self.index.tokens),
                torch.tensor([len(w.rows) for w in members]),
            )
            if 2 * rows.max() <= len(family.rows) >= self.min_count:  # else it says little more than its main word
                found.append(family)
                means.append(model.of_family(kernel[group], rows, places(members)))
        scored_families = self.scored(found, torch.stack(means), "family") if found else []
        return [*best_form.values(), *_without_overlap(scored_families)]

    def _phrases(self) -> list[Scored]:
        """A phrase is expected to lean as its words together do, or as the one that leans most."""
        phrases = candidates.phrases(self.index, max(3, self.min_count))
        leaning = (meaning.z_scores(self.count(phrases), self.prior).abs().amax(1) > NOTABLE).tolist()
        phrases = [p for p, leans in zip(phrases, leaning, strict=True) if leans and self.single.keys() >= {*p.tokens}]
        if not phrases:
            return []
        tokens = sorted({token for phrase in phrases for token in phrase.tokens})
        counts = self.count([self.single[token] for token in tokens])
        lean_of = dict(zip(tokens, meaning.log_odds(counts, counts.sum(1, keepdim=True), self.prior)[0], strict=True))
        directions = meaning.z_scores(self.count(phrases), self.prior).sign()
        expected = []
        for phrase, direction in zip(phrases, directions, strict=True):
            parts = direction * torch.stack([lean_of[token] for token in phrase.tokens])
            expected.append(direction * torch.maximum(parts.sum(0), parts.amax(0)))
        scored = sorted(self.scored(phrases, torch.stack(expected), "other"), key=lambda scored: -scored.score)
        return _without_overlap(scored[:_MOST_GROWN])

    def _with_usual_context(self, ranked: list[Scored]) -> list[Scored]:
        """List `(Reuters) -` in place of `reuters`, `(`, `)` and `reuters )`, if they always come together."""
        result: dict[str, Scored] = {}
        for rank, scored in enumerate(ranked):
            feature: Candidate | None = scored.candidate
            is_plain_word = scored.candidate.kind == "word" and len(scored.candidate.spelling) > 1
            is_suspect = rank < _MOST_GROWN and (scored.score >= NOTABLE or not is_plain_word)
            if scored.candidate.kind == "phrase" or (is_suspect and scored.candidate.kind != "family"):
                feature = self._grown(scored.candidate)
            if feature is scored.candidate:
                result.setdefault(scored.candidate.spelling.lower(), scored)
            elif feature is not None and len(feature.rows) >= self.min_count:
                grown = scored._replace(candidate=feature, counts=self.count([feature])[0])
                result.setdefault(feature.spelling.lower(), grown)
        return list(result.values())

    def _grown(self, feature: Candidate) -> Candidate | None:
        tokens = self.index.with_usual_context(feature.tokens)
        for edge in (0, -1):  # the punctuation of the sentence around a feature is no part of it
            if tokens[edge] != feature.tokens[edge] and self.index.tokens[tokens[edge]] in ".,!?。，":
                del tokens[edge]
        words = sum(candidates.is_word(self.index.tokens[token]) for token in tokens)
        # One comma after a word does not make a phrase.
        if feature.kind != "phrase" and (len(tokens) == 1 or (feature.kind, words, len(tokens)) == ("word", 1, 2)):
            return feature
        return candidates.as_written(tokens, self.index, self.examples)


def _without_overlap(features: list[Scored]) -> list[Scored]:
    """The notable features, leaving out those that mostly repeat the rows and some words of a better one."""
    kept: list[Scored] = []
    for scored in sorted((scored for scored in features if scored.score >= NOTABLE), key=lambda scored: -scored.score):
        _, _, rows, tokens = scored.candidate
        related = (better.candidate.rows for better in kept if set(tokens) & set(better.candidate.tokens))
        if all(2 * len(np.intersect1d(rows, other)) <= min(len(rows), len(other)) for other in related):
            kept.append(scored)
    return kept
