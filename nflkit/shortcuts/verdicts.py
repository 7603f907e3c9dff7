"""Is a feature a shortcut? No count can tell a shortcut from a keyword, so a verdict needs independent signs."""

import math
import re
from collections.abc import Sequence

import numpy as np
import torch

from nflkit import thresholds
from nflkit.data import FEWEST_ROWS
from nflkit.features.bayes import Bayes
from nflkit.features.features import parse_feature
from nflkit.features.sentence_encoder import SentenceEncoder
from nflkit.models.embeddings import Embeddings
from nflkit.shortcuts import meaning
from nflkit.shortcuts.candidates import Corpus, Suspect, union
from nflkit.text import UNSPACED, stems, tokens_of

_LIKE_WORDS = 10
_OF_WORDS = ("word", "phrase", "family")
# These say who is written of, which a label seldom means, however well they go with its name.
_PRONOUNS = {"he", "she", "his", "her", "him", "hers", "himself", "herself", "mr", "mrs", "ms"}


class Judge:
    def __init__(
        self,
        corpus: Corpus,
        suspects: Sequence[Suspect],
        label_names: Sequence[str],
        embeddings: Embeddings,
        encoder: SentenceEncoder | None,
    ) -> None:
        self.corpus, self.label_names, self.tokenizer, self.encoder = corpus, label_names, embeddings.tokenizer, encoder
        self.names = encoder.name_directions(label_names) if encoder else None
        self.bayes = Bayes(corpus.counts, len(label_names), corpus.tokens, corpus.labels.tolist())
        # When the labels are topics, `invoice` leans to billing as no neighbor does, and so do many other words.
        common = [s.score > thresholds.CLEAR for s in suspects if s.kind == "word" and len(s.rows) >= FEWEST_ROWS]
        self.are_topics = sum(common) > max(thresholds.TOPICAL_WORDS, thresholds.TOPICAL * len(common))

    def tokens_in(self, suspect: Suspect) -> list[str]:
        """Its tokens in all their forms."""
        return [form for token in suspect.tokens for form in self.corpus.forms_of.get(token, [token])]

    def is_form(self, suspect: Suspect) -> bool:
        """Whether it stands outside the sentences, as a tag, a link, markup, `Fwd:` or a signature does."""
        if suspect.kind not in ("word", "phrase"):
            return suspect.kind in ("form", "pattern", "symbol") and not suspect.is_punctuation
        spans, apart = parse_feature(suspect.word).spans, []
        for text in (self.corpus.examples[row].text for row in suspect.rows[:100]):
            for start, end in spans(text)[:1]:
                before, after = text[:start].rstrip(" ")[-1:], text[end:].lstrip(" ")[:1]
                apart.append(
                    not any(a and b and (a + b).isalnum() for a, b in ((before, text[start]), (text[end - 1], after)))
                )
        return sum(apart) > thresholds.APART * len(apart)

    def nearness_to_name(self, suspect: Suspect) -> float:
        """In standard deviations over the vocabulary."""
        words = [token for token in suspect.tokens[:3] if len(token) > 2 and token not in _PRONOUNS]
        if suspect.kind not in _OF_WORDS or not words:
            return 0.0
        name = tokens_of(self.label_names[suspect.label].replace("_", " "))
        if {stem for word in name for stem in (word, *stems(word))} & {stem for w in words for stem in (w, *stems(w))}:
            return math.inf
        if self.encoder is None or self.names is None:
            return 0.0
        return float(self.encoder.vectors([" ".join(words)])[0] @ self.names[suspect.label])

    def like_words_lean_too(self, suspect: Suspect) -> bool:
        """Whether the rows without the feature tie words like it to the same label, as they do for an insult."""
        if not self.encoder or suspect.kind not in ("word", "phrase"):
            return False
        corpus, own = self.corpus, suspect.word.lower()
        like = [word for word in self.encoder.like([own]) if word[:4] not in own and word in corpus.rows_of]
        is_label, others = corpus.labels == suspect.label, np.setdiff1d(np.arange(len(corpus.labels)), suspect.rows)
        hits = is_label[np.intersect1d(union(map(corpus.rows_of.get, like[:_LIKE_WORDS])), others)]
        if not len(hits) or not 0 < is_label[others].mean() < 1:
            return False
        lean, variance = meaning.log_odds(*map(torch.tensor, (hits.sum(), len(hits), is_label[others].mean())))
        return lean.item() > thresholds.LIKELY * max(thresholds.LEANING, variance.sqrt().item())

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
            score = meaning.scores(counts, suspect.expected[None], self.corpus.prior, meaning.DOUBT["word"]).item()
        sizes = (thresholds.ENOUGH_ROWS, thresholds.HIGH_SCORE_ROWS)
        scores = (thresholds.SURE_SCORE, thresholds.HIGH_SCORE)
        return bool(score >= np.interp(rows, sizes, scores, left=math.inf))

    def why_it_may_be_honest(self, suspect: Suspect) -> str:
        """The first sign that its label means this feature. It is empty if there is none."""
        if self._is_unreadable(suspect):
            return "The embeddings do not know its script: give a --model such as FacebookAI/xlm-roberta-base."
        if self.are_topics and (self.names is None or not self.is_form(suspect)):
            helps = " Names for the labels would help." if self.names is None else ""
            return "So do many words here, as when the labels are topics, so it may be a keyword." + helps
        leans_by_meaning = suspect.expected[suspect.label] > thresholds.LEANING
        if (leans_by_meaning and suspect.score < thresholds.SURE_SCORE) or self.like_words_lean_too(suspect):
            return "Words like it lean the same way, so it may be what the label means."
        if suspect.tokens and self.carries_the_label(suspect):
            return "It may carry the label: without it, its rows say less than that label's other rows."
        return ""

    def _doubt(self, suspect: Suspect) -> str:
        """Why the training rows alone do not show it to be a shortcut. It is empty if the evidence is strong."""
        if suspect.kind == "column":
            return "A model never sees this column. It matters only if it shows in the texts, as a style does."
        if not self._is_high(suspect):
            return "Honest features lean as far, so only production can show whether it lasts."
        if (
            suspect.kind == "length"
            and suspect.share == 1
            and len(suspect.rows) == self.corpus.label_rows[suspect.label]
        ):
            return "It gives the label away in every row, so only other rows can cancel it."
        if suspect.is_punctuation:
            return "Punctuation may be a part of what the label means, or a trace of where the rows came from."
        return self.why_it_may_be_honest(suspect)

    def judge_alone(self, suspect: Suspect) -> None:
        is_named = suspect.strength > thresholds.CLEAR and self.nearness_to_name(suspect) >= 2 * thresholds.RELATED
        if is_named and not self.is_form(suspect):  # a label's name excuses no `#sarcasm` or `[SPAM]`
            suspect.verdict, suspect.reasons = "genuine", ["It is in its label's name, or near it in meaning."]
            return
        explains = "its meaning explains" if suspect.kind in _OF_WORDS else "chance explains"
        lean, doubt = [f"It leans more than {explains}."] * (suspect.score > thresholds.CLEAR), self._doubt(suspect)
        suspect.verdict = "unsure" if doubt else "shortcut"
        suspect.reasons = [*lean, doubt or "Nothing suggests that its label means it."]

    def is_unrelated(self, suspect: Suspect) -> bool:
        """Whether a word or a phrase has nothing to do with what its label means."""
        if suspect.kind not in _OF_WORDS or suspect.score < thresholds.CLEAR:
            return suspect.word in _PRONOUNS
        is_far = self.nearness_to_name(suspect) < thresholds.RELATED
        return suspect.word in _PRONOUNS or (is_far and not self.why_it_may_be_honest(suspect))
