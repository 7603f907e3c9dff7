"""Is a feature a shortcut? No count can tell a shortcut from a keyword, so a verdict needs independent signs."""

import math
import re
from collections.abc import Sequence

import numpy as np
import torch

from nflkit import thresholds
from nflkit.features.bayes import Bayes
from nflkit.features.features import parse_feature
from nflkit.features.sentence_encoder import SentenceEncoder
from nflkit.models.embeddings import Embeddings
from nflkit.shortcuts import meaning
from nflkit.shortcuts.candidates import Corpus, Suspect, union
from nflkit.shortcuts.reasons import Reason
from nflkit.text import UNSPACED, tokens_of, with_stems

_OF_WORDS = ("word", "phrase", "family")


class Judge:
    def __init__(
        self,
        corpus: Corpus,
        suspects: Sequence[Suspect],
        label_names: Sequence[str],
        embeddings: Embeddings,
        encoder: SentenceEncoder | None,
    ) -> None:
        self.corpus = corpus
        self.label_names = label_names
        self.tokenizer = embeddings.tokenizer
        self.encoder = encoder
        self.names = encoder.name_directions(label_names) if encoder else None
        self.bayes = Bayes(corpus.counts, len(label_names), corpus.tokens, corpus.labels.tolist())
        # When the labels are topics, `invoice` goes with billing as no neighbor does, and so do many other words.
        common = [
            s.score > thresholds.CLEAR for s in suspects if s.kind == "word" and len(s.rows) >= thresholds.FEWEST_ROWS
        ]
        self.are_topics = sum(common) > max(thresholds.TOPICAL_WORDS, thresholds.TOPICAL * len(common))

    def tokens_in(self, suspect: Suspect) -> list[str]:
        """Its tokens in all their forms."""
        return [form for token in suspect.tokens for form in self.corpus.forms_of.get(token, [token])]

    def is_form(self, suspect: Suspect) -> bool:
        """Whether it stands outside the sentences, as a tag, a link, markup, `Fwd:` or a signature does."""
        if suspect.kind not in ("word", "phrase", "pattern", "symbol") or suspect.is_punctuation:
            return suspect.kind == "form"
        feature = parse_feature(suspect.word)
        apart = []
        for text in (self.corpus.rows[row].text for row in suspect.rows[:100]):
            for start, end in feature.spans(text)[:1]:
                before = text[:start].rstrip(" ")[-1:].isalnum()
                after = text[end:].lstrip(" ")[:1].isalnum()
                if suspect.kind in ("pattern", "symbol"):  # such as the % in `rose 5% in May`
                    apart.append(not (before and after))
                else:
                    apart.append(not (before and text[start].isalnum()) and not (after and text[end - 1].isalnum()))
        return sum(apart) > thresholds.APART * len(apart)

    def _near_their_names(self, suspects: Sequence[Suspect]) -> set[Suspect]:
        """Those that share a word with their label's name, or mean much the same."""
        words_of = {}
        for suspect in suspects:
            words = [token for token in suspect.tokens[:3] if len(token) > 2]
            if suspect.kind in _OF_WORDS and words:
                words_of[suspect] = words
        name_stems = [with_stems(tokens_of(name.replace("_", " "))) for name in self.label_names]
        near = {suspect for suspect, words in words_of.items() if name_stems[suspect.label] & with_stems(words)}
        if self.encoder and self.names is not None:
            vectors = self.encoder.vectors([" ".join(words) for words in words_of.values()])
            for suspect, vector in zip(words_of, vectors, strict=True):
                if vector @ self.names[suspect.label] >= thresholds.NAMED:
                    near.add(suspect)
        return near

    def like_words(self, suspect: Suspect) -> list[str]:
        """The nearest other words that these rows have."""
        if not self.encoder or suspect.kind not in ("word", "phrase"):
            return []
        own = suspect.word.lower()
        like = [word for word in self.encoder.like([own]) if word[:4] not in own and word in self.corpus.rows_of]
        return like[: thresholds.LIKE_WORDS]

    def like_words_agree(self, suspect: Suspect) -> bool:
        """Whether words like it go with the same label in the rows without it, as they do for an insult."""
        corpus = self.corpus
        is_label = corpus.labels == suspect.label
        others = np.setdiff1d(np.arange(len(corpus.labels)), suspect.rows)
        hits = is_label[np.intersect1d(union(map(corpus.rows_of.get, self.like_words(suspect))), others)]
        if not len(hits) or not 0 < is_label[others].mean() < 1:
            return False
        ratio, variance = meaning.log_odds(*map(torch.tensor, (hits.sum(), len(hits), is_label[others].mean())))
        return ratio.item() > thresholds.LIKELY * max(thresholds.LEANING, variance.sqrt().item())

    def carries_the_label(self, suspect: Suspect) -> bool:
        """Whether its rows have less evidence for its label, without it, than that label's other rows have.

        A writer who says `hilarious` has made the point, and the rest of the text says less. A shortcut is an
        addition, so the rest says as much as ever.
        """
        logits, labels = self.bayes.logits(self.tokens_in(suspect)), self.corpus.labels
        evidence = (logits.gather(1, torch.from_numpy(labels)[:, None])[:, 0] - logits.mean(1)).numpy()
        held, is_label = np.isin(np.arange(len(labels)), suspect.rows), labels == suspect.label
        inside, outside = evidence[held & is_label], evidence[~held & is_label]
        if len(outside) < thresholds.ENOUGH_ROWS:  # it covers its label, so any evidence at all must do
            return bool(inside.mean() < thresholds.CLEAR * (inside.var() / len(inside)) ** 0.5)
        error = thresholds.LIKELY * (inside.var() / len(inside) + outside.var() / len(outside)) ** 0.5
        return bool(inside.mean() < min(thresholds.TELLING * outside.mean(), outside.mean() - error))

    def _is_unreadable(self, suspect: Suspect) -> bool:
        """Whether the feature is in a script that the tokenizer knows only as bytes, or not at all."""
        pieces = {
            c: self.tokenizer.encode(c, add_special_tokens=False).ids for c in re.findall(f"[{UNSPACED}]", suspect.word)
        }
        return not all(any(c in self.tokenizer.decode([i]) for i in ids) for c, ids in pieces.items())

    def _is_high(self, suspect: Suspect) -> bool:
        """The fewer rows a feature has, the higher its score must be. And a word gains nothing from very many."""
        score, rows = suspect.score, len(suspect.rows)
        if rows > thresholds.MOST_ROWS and suspect.kind == "word" and score > 0:
            counts = self.corpus.count([suspect.rows]) * thresholds.MOST_ROWS / rows
            score = meaning.scores(counts, suspect.expected[None], self.corpus.prior).item()
        sizes = (thresholds.ENOUGH_ROWS, thresholds.HIGH_SCORE_ROWS)
        scores = (thresholds.SURE_SCORE, thresholds.HIGH_SCORE)
        return bool(score >= np.interp(rows, sizes, scores, left=math.inf))

    def _doubt(self, suspect: Suspect) -> Reason | None:
        """The first reason why the training rows alone do not show it to be a shortcut."""
        if suspect.kind == "column":
            return Reason.COLUMN_UNSEEN
        if not self._is_high(suspect):
            return Reason.LOW_SCORE
        if suspect.kind == "length" and suspect.explained == 1:
            return Reason.DECIDES_EVERY_ROW
        if suspect.is_punctuation:
            return Reason.PUNCTUATION
        if self._is_unreadable(suspect):
            return Reason.UNKNOWN_SCRIPT
        if self.are_topics and self.names is None:
            return Reason.TOPICS_WITHOUT_NAMES
        if self.are_topics and not self.is_form(suspect):
            return Reason.TOPICS
        is_expected = suspect.expected[suspect.label] > thresholds.LEANING and suspect.score < thresholds.SURE_SCORE
        if is_expected or self.like_words_agree(suspect):
            return Reason.LIKE_WORDS
        if suspect.tokens and self.carries_the_label(suspect):
            return Reason.CARRIES_LABEL
        return None

    def judge_alone(self, suspects: Sequence[Suspect]) -> None:
        """Give each its verdict by the training rows."""
        named = self._near_their_names([suspect for suspect in suspects if suspect.strength > thresholds.CLEAR])
        for suspect in suspects:
            if suspect in named and not self.is_form(suspect):  # a label's name excuses no `#sarcasm` or `[SPAM]`
                suspect.verdict = "genuine"
                suspect.reasons = [Reason.NEAR_NAME]
                continue
            doubt = self._doubt(suspect)
            suspect.verdict = "unsure" if doubt else "shortcut"
            suspect.reasons = [Reason.HIGH_SCORE] if suspect.score > thresholds.CLEAR else []
            suspect.reasons.append(doubt or Reason.NO_DOUBT)
