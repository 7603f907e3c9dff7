"""Is a feature a shortcut? No count can tell a shortcut from a keyword, so the verdict collects independent signs."""

import re
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from nflkit import meaning
from nflkit.candidates import Candidate
from nflkit.scoring import Scored, Scorer
from nflkit.text import UNSPACED

VERDICTS = ("shortcut", "unsure", "genuine")  # the most suspect first
# Frequent honest words seldom reach the first score. Those that do are strong words, whose meaning leans their way.
_HIGH_SCORE, _HIGH_SCORE_ROWS = 4.5, 100
_SURE_SCORE, _SURE_SCORE_ROWS = 6.0, 30
_LEANING_MEANING = 0.5  # an expected lean, in log-odds
_MOST_SURPRISING = 0.1  # the share of the common words that may score above 3 if the score suits the data
_NEAR_NAME = 0.35  # a cosine
_TELLING, _EMPTY = 0.85, 0.5  # shares of the usual evidence in the rest of a text


class Judge:
    def __init__(self, scorer: Scorer, ranked: Sequence[Scored], label_names: Sequence[str]) -> None:
        self.scorer, self.label_names = scorer, label_names
        common = [s.score for s in ranked if s.candidate.kind == "word" and len(s.candidate.rows) >= 20]
        surprising = sum(score > 3 for score in common)
        self.surprising_share = surprising / max(1, len(common))
        self.score_fits = surprising <= 5 or self.surprising_share <= _MOST_SURPRISING

        # A naive Bayes classifier, which judges each row by the counts of all the other rows
        self.evidence = np.zeros(len(scorer.labels))
        for word in scorer.words:
            if len(word.rows) > 1:
                self.evidence[word.rows] += self._evidence_of(word)

    def _evidence_of(self, word: Candidate) -> np.ndarray:
        """For each row that holds the word: the word's log-odds for that row's own label."""
        labels = self.scorer.labels[word.rows]
        hits, prior = np.bincount(labels)[labels] - 1, self.scorer.prior.numpy()[labels]
        misses = len(labels) - 1 - hits
        return np.log((hits + 2 * prior) / (misses + 2 * (1 - prior)) * (1 - prior) / prior)

    def rest_of_text(self, scored: Scored) -> float | None:
        """The evidence that a feature's rows keep without it, as a share of that in the same labels' other rows.

        A writer who says `hilarious` has made the point, and the rest of the text says less. A shortcut is an
        addition, so the rest says as much as ever.
        """
        feature, labels = scored.candidate, self.scorer.labels
        evidence, holds = self.evidence.copy(), np.zeros(len(labels), dtype=bool)
        holds[feature.rows] = True
        for word in (self.scorer.single.get(token) for token in set(feature.tokens)):
            if word is not None and word.kind == "word" and len(word.rows) > 1:
                evidence[word.rows] -= self._evidence_of(word)
        kept = usual = variance = 0.0
        for label in np.flatnonzero(meaning.z_scores(scored.counts[None], scored.prior)[0].numpy() > 2):
            with_it, without_it = evidence[holds & (labels == label)], evidence[~holds & (labels == label)]
            if len(without_it) >= 20:
                kept, usual = kept + with_it.sum(), usual + len(with_it) * without_it.mean()
                variance += len(with_it) * with_it.var() + len(with_it) ** 2 * without_it.var() / len(without_it)
        if usual <= 0:
            return None
        return max(0.0, kept / usual) if usual - kept > 2 * variance**0.5 else 1.0  # a smaller loss may be chance

    def _is_near_name(self, feature: Candidate, label: int) -> bool:
        name = re.findall(r"[^\W\d_]{3,}", self.label_names[label].lower())
        if not name or feature.kind not in ("word", "family"):
            return False
        words = [self.scorer.index.tokens[token] for token in feature.tokens[:3]]
        if {word.removesuffix("s") for word in words} & {word.removesuffix("s") for word in name}:
            return True
        vectors = meaning.embed([*words, *name], self.scorer.embeddings) - self.scorer.centre
        cosines = F.normalize(vectors[: len(words)]) @ F.normalize(vectors[len(words) :]).T
        return bool(torch.any(cosines > _NEAR_NAME))

    def _is_unreadable(self, feature: Candidate) -> bool:
        """Whether the feature is in a script that the tokenizer knows only as bytes, or not at all."""
        tokenizer = self.scorer.embeddings.tokenizer
        for character in re.findall(f"[{UNSPACED}]", feature.spelling):
            ids = tokenizer.encode(character, add_special_tokens=False).ids
            if not any(character in tokenizer.decode([i]) for i in ids):
                return True
        return False

    def verdict(self, scored: Scored, label: int) -> tuple[str, list[str]]:
        """The verdict, and its reasons as sentences."""
        feature, score, rows = scored.candidate, scored.score, len(scored.candidate.rows)
        if score < 2:
            return "genuine", ["Its meaning and chance explain how it leans."]
        if self._is_near_name(feature, label):
            return "genuine", ["It is in its label's name, or near it in meaning."]
        rest = self.rest_of_text(scored) if feature.tokens else None
        if rest is not None and rest < _EMPTY:
            return "genuine", [f"It carries the label: without it, its rows keep {rest:.0%} of the usual evidence."]

        doubts = []
        if not self.score_fits:
            doubts.append("So do many words in these data, so the score cannot tell a shortcut from a keyword.")
        if feature.kind == "column":
            doubts.append("A model never sees this column. It matters only if it shows in the texts, as a style does.")
        if self._is_unreadable(feature):
            doubts.append("The embeddings do not know its script: give a --model such as FacebookAI/xlm-roberta-base.")
        least_rows = _SURE_SCORE_ROWS if score >= _SURE_SCORE else _HIGH_SCORE_ROWS
        if score < _HIGH_SCORE:
            doubts.append(f"But honest features also reach scores of up to {_HIGH_SCORE}.")
        elif rows < least_rows:
            doubts.append(f"But it is in fewer than {least_rows} rows.")
        elif score < _SURE_SCORE and scored.expected[label] > _LEANING_MEANING:
            doubts.append("But its meaning leans the same way, so it may just be a strong word.")
        if rest is not None and rest < _TELLING:
            doubts.append(f"It may carry the label: without it, its rows keep {rest:.0%} of the usual evidence.")
        explained = (
            "chance explains" if feature.kind in ("symbol", "pattern", "column", "length") else "its meaning explains"
        )
        reasons = [f"It leans more than {explained}."]
        if doubts:
            return "unsure", reasons + doubts
        return "shortcut", reasons + (["The rest of the text is as telling as in other rows."] if rest else [])
