"""Gives each candidate its score, which meaning.py explains, and keeps one of those that say the same."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nflkit.models.embeddings import Embeddings
from nflkit.shortcuts import meaning
from nflkit.shortcuts.candidates import Corpus, Suspect, union
from nflkit.shortcuts.word_families import group_words
from nflkit.text import MARKS, WORD, stems
from nflkit.thresholds import CLEAR, FAMILY_VARIANCE, OTHER_VARIANCE, USUALLY, WORD_VARIANCE

_GROWN = 40  # of the highest scores, and of the strongest correlations
_FAMILY_WORDS = 4000
_VARIANCES = {"word": WORD_VARIANCE, "family": FAMILY_VARIANCE}


def give_scores(suspects: Sequence[Suspect], corpus: Corpus, expected: Tensor | None = None) -> None:
    """A feature with no `expected` log-odds ratios should go with no label."""
    counts = corpus.count([suspect.rows for suspect in suspects])
    expected = torch.zeros_like(counts) if expected is None else expected
    is_outside = torch.tensor([suspect.kind in ("column", "length") for suspect in suspects], dtype=torch.bool)
    variances = torch.tensor([_VARIANCES.get(suspect.kind, OTHER_VARIANCE) for suspect in suspects])
    by_rows = torch.from_numpy(corpus.label_rows / len(corpus.labels))  # a longer text is no likelier to have these
    outside, inside = (meaning.scores(counts, expected, prior, variances) for prior in (by_rows, corpus.prior))
    scores = torch.where(is_outside, outside, inside)
    for suspect, score, ratios in zip(suspects, scores.tolist(), expected, strict=True):
        suspect.score, suspect.expected = score, ratios


def scored_features(corpus: Corpus, embeddings: Embeddings) -> list[Suspect]:
    """All but the themes and the whole columns."""
    single, phrases = corpus.single_tokens(), corpus.phrases()
    words = sorted((suspect for suspect in single if suspect.kind == "word"), key=lambda word: -len(word.rows))
    others = [s for s in [*single, *corpus.forms(), *corpus.endings(), *corpus.outside_the_text()] if s.kind != "word"]
    others = [suspect for suspect in others if len(suspect.rows) >= corpus.min_count]
    give_scores(others, corpus)
    lengths = sorted((suspect for suspect in others if suspect.kind == "length"), key=lambda suspect: -suspect.score)
    others = [suspect for suspect in others if suspect not in lengths[1:]]
    families = _score_words(words, corpus, embeddings) if words else []
    if phrases:  # a phrase should have the log-odds ratio of its tokens together, or of the strongest
        counts = corpus.count([corpus.rows_of[token] for phrase in phrases for token in phrase.tokens])
        direction = meaning.z_scores(corpus.count([phrase.rows for phrase in phrases]), corpus.prior).sign()
        ratios = meaning.log_odds(counts, counts.sum(1, keepdim=True), corpus.prior)[0].unflatten(0, (-1, 2))
        ratios = ratios * direction[:, None]
        give_scores(phrases, corpus, direction * torch.maximum(ratios.sum(1), ratios.amax(1)))

    # The features that stand out grow by their context. A phrase or a family is listed only if it is surprising.
    found = [*words, *others, *(s for s in phrases + families if s.score > CLEAR or _is_symbols(s))]
    by_score = sorted(found, key=lambda suspect: -suspect.score)[:_GROWN]
    standing_out = {*by_score, *sorted(found, key=lambda suspect: -suspect.strength)[:_GROWN]}
    kept: list[Suspect] = []
    for suspect in sorted(
        (s for s in found if s in standing_out), key=lambda s: (not s.word.startswith("form:"), -s.strength - s.score)
    ):
        can_grow = suspect.kind in ("word", "symbol", "phrase") and (suspect.strength > CLEAR or not suspect.word)
        whole = corpus.grown(suspect) if can_grow else suspect
        if whole and len(whole.rows) >= corpus.min_count and not any(_repeats(whole, other) for other in kept):
            kept.append(whole)
    rest = [s for s in found if s not in standing_out and s.kind not in ("phrase", "family")]
    return kept + [suspect for suspect in rest if not any(_repeats(suspect, other) for other in kept)]


def _is_symbols(phrase: Suspect) -> bool:
    return not any(token[0].isalnum() for token in phrase.tokens)


def _repeats(suspect: Suspect, better: Suspect) -> bool:
    """Whether it shares a token with the better feature, and most of its rows."""
    if (suspect.kind == "pattern") != (better.kind == "pattern") or suspect.words.isdisjoint(better.words):
        return False
    if better.word.startswith("form:"):  # a tag has its own correlation, unless it is nearly all of its form
        return suspect.kind == "form" and len(suspect.rows) >= USUALLY * len(better.rows)
    return 2 * np.isin(suspect.rows, better.rows).sum() > len(suspect.rows)


def _score_words(words: list[Suspect], corpus: Corpus, embeddings: Embeddings) -> list[Suspect]:
    """Scores the words, and takes out the plurals that their singulars stand for. Gives the families of like words."""
    # A name such as Accra is nearly always written with a capital, and an embedding knows it best in that form.
    written = Counter(word for e in corpus.rows[:: 1 + len(corpus.rows) // 5000] for word in WORD.findall(e.text))

    def singular(word: str) -> str:
        plain = word[:-1].removesuffix("'") if len(word) > 3 and word.endswith("s") else word
        return min(
            [stem for stem in stems(word) if stem in corpus.rows_of and (stem == plain or not stem.isascii())] or [word]
        )

    def vectors(some: Sequence[str]) -> Tensor:
        is_name = [USUALLY * written[w] < (1 - USUALLY) * (written[w.title()] + written[w.upper()]) for w in some]
        return meaning.embed([w.capitalize() if name else w for w, name in zip(some, is_name, strict=True)], embeddings)

    # A plural's rows are among its singular's, so it must not vouch for it. The two share one place.
    singulars = [word for word in corpus.words if singular(word) == word]
    anchors = [word for word in singulars if len(corpus.rows_of[word]) >= corpus.min_count][: meaning.ANCHORS]
    counts, place_of = corpus.count([corpus.rows_of[word] for word in anchors]), {w: i for i, w in enumerate(anchors)}
    ratios, variances = meaning.log_odds(counts, counts.sum(1, keepdim=True), corpus.prior)
    noise = variances.gather(1, meaning.z_scores(counts, corpus.prior).argmax(1, keepdim=True))[:, 0]
    model = meaning.MeaningModel(vectors(anchors), ratios, noise)

    def places(some: Sequence[str]) -> Tensor:
        return torch.tensor([place_of.get(word, -1) for word in some])

    plain = [singular(word.tokens[0]) for word in words]
    give_scores(words, corpus, model.of_words(vectors(plain), places(plain)))
    words[:] = [word for word, stem in zip(words, plain, strict=True) if word.tokens[0] == stem or word.score > CLEAR]

    pool = [word for word in singulars if len(word) > 2 and len(corpus.rows_of[word]) > 1][:_FAMILY_WORDS]
    pooled, families, expected = vectors(pool), [], []
    kernel = model.kernel(pooled)
    for group in group_words(model.unit(pooled)):
        members = [pool[i] for i in sorted(group)]  # the most frequent first
        sizes, rows = torch.tensor([len(corpus.rows_of[w]) for w in members]), union(map(corpus.rows_of.get, members))
        if 2 * sizes.max() <= len(rows):  # else it says little more than its main word
            families.append(corpus.suspect(_spell_family(members), "family", rows, members))
            expected.append(model.of_family(kernel[sorted(group)], sizes, places(members)))
    give_scores(families, corpus, torch.stack(expected) if expected else None)
    return families


def _spell_family(words: Sequence[str]) -> str:
    choices = "|".join(re.escape(word).replace("'", "['’]") for word in words)
    start = end = r"\b"
    if marks := "".join(sorted(set(choices) & set(MARKS))):
        start, end = rf"(?<![\w{marks}])", rf"(?![\w{marks}])"  # to \b, a vowel sign is no part of a word
    return f"re:(?i){start}(?:{choices})s?{end}"
