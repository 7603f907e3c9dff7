"""Is a feature a shortcut? No count can tell a shortcut from a keyword, so the verdict collects independent signs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from nflkit.shortcuts import meaning
from nflkit.shortcuts.candidates import Candidate
from nflkit.shortcuts.features import parse_feature
from nflkit.shortcuts.scoring import Scored, Scorer
from nflkit.shortcuts.sentence_encoder import SentenceEncoder
from nflkit.shortcuts.theme_verdicts import RELATED
from nflkit.shortcuts.token_index import Indices, distinct, places_of_shared
from nflkit.text import UNSPACED

VERDICTS = ("shortcut", "unsure", "genuine")  # the most suspect first
# Frequent honest words seldom reach the first score. Those that do are strong words, whose meaning leans their way.
_HIGH_SCORE, _HIGH_SCORE_ROWS = 4.5, 100
_SURE_SCORE, _SURE_SCORE_ROWS = 6.0, 30
_MOST_ROWS = 500  # for the verdict, a word counts as at most so many rows, since its score grows with them
_LEANING_MEANING = 0.5  # an expected lean, in log-odds
_MOST_SURPRISING = 0.1  # the share of the common words that may score above 3 if the score suits the data
_NEAR_NAME = 0.35  # a cosine
_LIKE_WORDS = 10
_APART = 0.7  # the share of a mark's places that punctuation sets apart
_TELLING, _EMPTY, _NOTHING = 0.85, 0.5, 0.2  # shares of the usual evidence in the rest of a text


class _Witness(NamedTuple):
    """A word, as the naive Bayes classifier sees it."""

    rows: Indices
    counts: np.ndarray  # [C] its rows under each label
    log_odds: np.ndarray  # [C] the evidence that it gives a row of each label


class Judge:
    def __init__(
        self, scorer: Scorer, ranked: Sequence[Scored], label_names: Sequence[str], encoder: SentenceEncoder | None
    ) -> None:
        self.scorer, self.label_names, self.encoder = scorer, label_names, encoder
        self.names = encoder.name_directions(label_names) if encoder else None
        common = [s.score for s in ranked if s.candidate.kind == "word" and len(s.candidate.rows) >= 20]
        surprising = sum(score > 3 for score in common)
        self.surprising_share = surprising / max(1, len(common))
        self.score_fits = surprising <= 5 or self.surprising_share <= _MOST_SURPRISING

        # A naive Bayes classifier, which judges each row by the counts of all the other rows
        words = [word for word in scorer.words if len(word.rows) > 1]
        counts, prior = scorer.count(words).numpy(), scorer.prior.numpy()
        hits, misses = np.maximum(counts - 1, 0), counts.sum(1, keepdims=True) - counts
        log_odds = np.log((hits + 2 * prior) / (misses + 2 * (1 - prior)) * (1 - prior) / prior)
        self.witnesses = {
            w.tokens[0]: _Witness(w.rows, *rest) for w, *rest in zip(words, counts, log_odds, strict=True)
        }
        self.evidence = np.zeros(len(scorer.labels))  # for each row's own label
        for word in self.witnesses.values():
            self.evidence[word.rows] += word.log_odds[scorer.labels[word.rows]]
        self.all_moments = self._moments(scorer.labels, self.evidence)

    def _moments(self, labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        """[3, C]: the count, the sum and the sum of squares of the values under each label."""
        return np.array([np.bincount(labels, values**power, self.scorer.classes) for power in range(3)])

    def rest_of_text(self, scored: Scored) -> float | None:
        """The evidence that a feature's rows keep without it, as a share of that in the same labels' other rows.

        A writer who says `hilarious` has made the point, and the rest of the text says less. A shortcut is an
        addition, so the rest says as much as ever.

        A large file has more features as well as more rows, so the other rows are known only by their totals.
        """
        rows = scored.candidate.rows
        labels, evidence = self.scorer.labels[rows], self.evidence[rows]
        other_rows, other_sums, other_squares = self.all_moments - self._moments(labels, evidence)
        sums_without_words = self.all_moments[1].copy()
        for word in (self.witnesses[token] for token in set(scored.candidate.tokens) if token in self.witnesses):
            places = places_of_shared(rows, word.rows)
            evidence[places] -= word.log_odds[labels[places]]
            sums_without_words -= word.counts * word.log_odds

        kept = usual = variance = 0.0
        for label in np.flatnonzero(meaning.z_scores(scored.counts[None], scored.prior)[0].numpy() > 2):
            with_it, others = evidence[labels == label], other_rows[label]
            if others >= 20:
                kept += with_it.sum()
                usual += len(with_it) * (sums_without_words[label] - with_it.sum()) / others
                other_variance = max(0.0, other_squares[label] / others - (other_sums[label] / others) ** 2)
                variance += len(with_it) * with_it.var() + len(with_it) ** 2 * other_variance / others
        if usual <= 0:  # the feature covers its label, so only the other labels' rows show what evidence is usual
            is_empty = other_sums.sum() > 0 and evidence.mean() < _NOTHING * other_sums.sum() / other_rows.sum()
            return 0.0 if is_empty else None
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

    def _like_words_lean_too(self, feature: Candidate, label: int) -> bool:
        """Whether the rows without the feature tie words like it to the same label, as they do for an insult."""
        if not self.encoder or feature.kind not in ("word", "phrase"):
            return False
        index, own = self.scorer.index, feature.spelling.lower()
        like = [index.id_of(word) for word in self.encoder.like([own]) if word[:4] not in own]
        rows = [self.witnesses[token].rows for token in like if token in self.witnesses][:_LIKE_WORDS]
        is_other = np.ones(len(self.scorer.labels), dtype=bool)
        is_other[feature.rows] = False
        others = distinct(np.concatenate([feature.rows, *rows]))
        is_label = self.scorer.labels == label
        hits = is_label[others[is_other[others]]]
        if not len(hits) or not 0 < is_label[is_other].mean() < 1:
            return False
        lean, variance = meaning.log_odds(*map(torch.tensor, (hits.sum(), len(hits), is_label[is_other].mean())))
        return lean.item() > max(2 * _LEANING_MEANING, 2 * variance.sqrt().item())

    def _is_set_apart(self, feature: Candidate) -> bool:
        """Whether the feature mostly stands outside the sentences, as `Fwd:`, `[chat]` or a signature does."""
        spans, apart = parse_feature(feature.spelling).spans, []
        for text in (self.scorer.examples[row].text for row in feature.rows[:100]):
            for start, end in spans(text)[:1]:
                before, after = text[:start].rstrip(" ")[-1:], text[end:].lstrip(" ")[:1]
                joined = [(before + text[start]).isalnum() and before, (text[end - 1] + after).isalnum() and after]
                apart.append(not any(joined))
        return sum(apart) >= _APART * len(apart) > 0

    def _doubt_among_topics(self, feature: Candidate, label: int) -> str | None:
        """Where keywords score as high as shortcuts do, only a mark that has nothing to do with its label is one."""
        if not self.encoder or self.names is None:
            return "So do many words in these data. Names for the labels would help to tell a mark from a keyword."
        is_mark = feature.tokens and feature.kind != "family" and self._is_set_apart(feature)
        if is_mark and self.encoder.vectors([feature.spelling.lower()])[0] @ self.names[label] < RELATED:
            return None
        return "So do many words in these data, so the score cannot tell a shortcut from a keyword."

    def is_high(self, scored: Scored) -> bool:
        """Whether a feature of the text has a high score, in data where that means something."""
        return self.score_fits and scored.score >= _HIGH_SCORE and scored.candidate.kind != "column"

    def verdict(self, scored: Scored, label: int) -> tuple[str, list[str]]:
        """The verdict, and its reasons as sentences."""
        feature, score, rows = scored.candidate, scored.score, len(scored.candidate.rows)
        if score < 2:
            return "genuine", ["Its meaning and chance explain how it leans."]
        if self._is_near_name(feature, label):
            return "genuine", ["It is in its label's name, or near it in meaning."]
        rest = self.rest_of_text(scored) if feature.tokens else None
        # A topic that mostly has another label also weakens the rest of a text. So a word needs its meaning's support.
        leans_by_meaning = scored.expected[label] > _LEANING_MEANING
        if rest is not None and rest < _EMPTY and (leans_by_meaning or feature.kind != "word" or not self.score_fits):
            return "genuine", [f"It carries the label: without it, its rows keep {rest:.0%} of the usual evidence."]

        doubts = []
        if not self.score_fits and score >= _HIGH_SCORE and (doubt := self._doubt_among_topics(feature, label)):
            doubts.append(doubt)
        if feature.kind == "column":
            doubts.append("A model never sees this column. It matters only if it shows in the texts, as a style does.")
        if self._is_unreadable(feature):
            doubts.append("The embeddings do not know its script: give a --model such as FacebookAI/xlm-roberta-base.")
        if rows > _MOST_ROWS and feature.kind == "word":
            counts = scored.counts[None] * _MOST_ROWS / rows
            score = meaning.scores(counts, scored.expected[None], scored.prior, scored.doubt).item()
        least_rows = _SURE_SCORE_ROWS if score >= _SURE_SCORE else _HIGH_SCORE_ROWS
        if scored.score < _HIGH_SCORE:
            doubts.append(f"But honest features also reach scores of up to {_HIGH_SCORE}.")
        elif score < _HIGH_SCORE:
            doubts.append("But its score comes from its many rows, and honest words lean as far.")
        elif rows < least_rows:
            doubts.append(f"But it is in fewer than {least_rows} rows.")
        elif score < _SURE_SCORE and leans_by_meaning:
            doubts.append("But its meaning leans the same way, so it may just be a strong word.")
        elif not doubts and self._like_words_lean_too(feature, label):
            doubts.append("But words like it lean the same way in other rows, so it may be what the label means.")
        if rest is not None and rest < _TELLING:
            doubts.append(f"It may carry the label: without it, its rows keep {rest:.0%} of the usual evidence.")
        explained = (
            "chance explains" if feature.kind in ("symbol", "pattern", "column", "length") else "its meaning explains"
        )
        reasons = [f"It leans more than {explained}."]
        if doubts:
            return "unsure", reasons + doubts
        return "shortcut", reasons + (["The rest of the text is as telling as in other rows."] if rest else [])
