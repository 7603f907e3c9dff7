"""Themes: groups of like words that go with a label together, as when that label's rows came from one source.

The audit's score cannot see them, since each of the words is explained by its neighbors.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit import data
from nflkit.features.features import parse_feature, theme_words
from nflkit.features.sentence_encoder import SentenceEncoder, row_vectors
from nflkit.features.sources import centres_of, decide_the_label, sort_into_sources
from nflkit.runtime import Runtime
from nflkit.shortcuts import meaning
from nflkit.shortcuts.candidates import Corpus, Suspect, union
from nflkit.shortcuts.reasons import Reason
from nflkit.thresholds import (
    ALIKE,
    DEEP_EXCEPTIONS,
    ENOUGH_ROWS,
    LEAST_GAP,
    LIKELY,
    MOST_UNCLEAR,
    READS_LIKE,
    RELATED,
    THEME_WORDS,
)

_MOST_LABELS, _LEANING_WORDS, _SPELT_WORDS = 30, 400, 10
_TRIED, _LISTED = 6, 2  # themes of each label
_FIRST_ROWS, _MOST_ROWS = 300, 1500  # for a first look, and for a verdict


def find_themes(corpus: Corpus, encoder: SentenceEncoder, labels: np.ndarray) -> list[Suspect]:
    """The themes of the largest labels. `labels` has one for each of the corpus's rows, or -1 to leave it out."""
    is_used, sizes = labels >= 0, np.bincount(labels[labels >= 0])
    known = [
        word for word in corpus.words if word in encoder.place and is_used[corpus.rows_of[word]].sum() >= THEME_WORDS
    ]
    rows, found = np.array([is_used[corpus.rows_of[word]].sum() for word in known]), []
    for label in np.argsort(-sizes)[: _MOST_LABELS if known else 0]:
        if not ENOUGH_ROWS <= sizes[label] < is_used.sum():
            continue
        is_label = labels == label
        hits = np.array([is_label[corpus.rows_of[word]].sum() for word in known])
        prior = torch.tensor([hits.sum(), (rows - hits).sum()]) / rows.sum()
        z = meaning.z_scores(torch.tensor(np.stack([hits, rows - hits], 1)), prior)[:, 0]
        leaning = [i for i in z.argsort(descending=True, stable=True)[:_LEANING_WORDS].tolist() if z[i] > LIKELY]
        gaps = {}
        for group in _group(encoder.vectors([known[i] for i in leaning]), z[leaning].float()):
            feature = parse_feature("theme:" + ",".join(known[leaning[i]] for i in group))
            tokens = sorted(feature.words & corpus.rows_of.keys())
            theme = corpus.suspect(feature.spelling, "theme", union(map(corpus.rows_of.get, tokens)), tokens)
            share = is_label[theme.rows].sum() / sizes[label]
            others = (is_used & ~is_label)[theme.rows].sum() / (is_used.sum() - sizes[label])
            theme.reasons = [Reason.COVERAGE]
            gaps[theme] = share - others
        found += [theme for theme in sorted(gaps, key=gaps.__getitem__)[::-1][:_LISTED] if gaps[theme] >= LEAST_GAP]
    return found


def _group(vectors: Tensor, z: Tensor) -> list[list[int]]:
    """Groups among the unit vectors of words that are sorted by their correlation, `z`. Each lists its first words."""
    groups: list[list[int]] = []
    free = torch.ones(len(vectors), dtype=torch.bool)
    alike = (vectors @ vectors.T >= ALIKE).float()
    while len(groups) < _TRIED and free.any():
        # Start from the word whose like words are most correlated, and move to their centre.
        start = int(((alike @ (z * free)) * free).argmax())
        members = (alike[start] > 0) & free
        for _ in range(3):
            first = members.nonzero()[:_SPELT_WORDS, 0]
            members = (vectors @ F.normalize(vectors[first].mean(0), dim=0) >= ALIKE) & free
        groups.append(first.tolist())
        free &= ~members
        free[start] = False
    return [group for group in groups if len(group) >= THEME_WORDS]


def judge_themes(
    themes: Sequence[Suspect], corpus: Corpus, names: Tensor | None, encoder: SentenceEncoder, runtime: Runtime
) -> None:
    """Is a theme what its label means, or where its rows came from? `names` has the directions of the labels' names."""
    for theme in themes:
        if names is not None and (encoder.vectors(theme_words(theme.word)) @ names[theme.label]).mean() >= RELATED:
            theme.verdict = "genuine"
    sources = _rivals(themes, corpus, runtime)
    doubt: Reason | None = Reason.USER_DECIDES
    if sources:
        vectors, truth = _sample(corpus, [theme.label for theme in sources], _MOST_ROWS, runtime)
        source = sort_into_sources(vectors, centres_of([theme.word for theme in sources]), truth)
        if (source < 0).float().mean() > MOST_UNCLEAR:  # sources are separate kinds of text, but meaning has degrees
            sources = []
            doubt = Reason.NO_SEPARATE_KINDS
        else:
            doubt = Reason.NO_NAMES if names is None else _doubt_of_exceptions(sources, vectors, source, truth, names)
    for theme in themes:
        if theme.verdict == "genuine":
            theme.reasons.append(Reason.NEAR_NAME)
        elif theme in sources and not doubt:
            theme.verdict = "shortcut"
            theme.reasons.append(Reason.SOURCE)
        else:
            theme.asks = theme in sources or (not sources and _decides_alone(theme, corpus, runtime))
            theme.reasons.append(doubt or Reason.LESSER_THEME)


def _rivals(themes: Sequence[Suspect], corpus: Corpus, runtime: Runtime) -> list[Suspect]:
    """A theme for each of most labels, if they are unrelated to the labels' names and together decide the label."""

    def most_labels_have(some: Sequence[Suspect]) -> bool:
        return 2 * len({theme.label for theme in some if theme.verdict != "genuine"}) > len(corpus.label_rows)

    if not most_labels_have(themes):
        return []
    # A short text holds few of a theme's words. So each label gets the theme that is nearest to what sets it apart.
    vectors, truth = _sample(corpus, range(len(corpus.label_rows)), _FIRST_ROWS, runtime)
    nearness = {t: (vectors[truth == t.label] - vectors.mean(0)).sum(0) @ centres_of([t.word])[0] for t in themes}
    nearest = {theme.label: theme for theme in sorted(themes, key=lambda theme: float(nearness[theme]))}
    rivals = [theme for theme in nearest.values() if theme.verdict != "genuine"]
    if not most_labels_have(rivals):
        return []
    has_theme = torch.isin(truth, torch.tensor([theme.label for theme in rivals]))
    source = sort_into_sources(vectors[has_theme], centres_of([theme.word for theme in rivals]), truth[has_theme])
    return rivals if decide_the_label(source, truth[has_theme]) else []


def _decides_alone(theme: Suspect, corpus: Corpus, runtime: Runtime) -> bool:
    """With two labels, the other rows may have no theme of their own, as tweets have none."""
    if len(corpus.label_rows) > 2:
        return False
    (vectors, truth), (centre,) = _sample(corpus, range(2), _FIRST_ROWS, runtime), centres_of([theme.word])
    source = sort_into_sources(vectors, torch.stack([centre, -centre]), truth)
    return decide_the_label(source, truth) and bool((source < 0).float().mean() <= MOST_UNCLEAR)


def _sample(corpus: Corpus, wanted: Sequence[int], size: int, runtime: Runtime) -> tuple[Tensor, Tensor]:
    """The vectors and the labels of some rows, as many of each wanted label as it has or its share of `size` allows."""
    by_label = (np.flatnonzero(corpus.labels == label).tolist() for label in wanted)
    rows = sorted(row for some in by_label for row in data.sample(some, max(1, size // len(wanted)), 0, "sources"))
    vectors = row_vectors(tuple(corpus.rows[row].text for row in rows), runtime)
    return vectors, torch.from_numpy(corpus.labels[rows]).long()


def _doubt_of_exceptions(
    themes: Sequence[Suspect], vectors: Tensor, source: Tensor, truth: Tensor, names: Tensor
) -> Reason | None:
    """Why the counterexamples do not show the themes to be sources, unless they do."""
    vectors, truth, source = vectors[source >= 0], truth[source >= 0], source[source >= 0]
    usual = torch.tensor([theme.label for theme in themes])[source]
    is_exception = truth != usual

    # If a theme is what the label means, the exceptions are borderline rows. A source has them at every depth.
    for number, centre in enumerate(centres_of([theme.word for theme in themes])):
        depth, exceptions = vectors[source == number] @ centre, is_exception[source == number]
        if exceptions[depth > depth.median()].sum() <= max(1, DEEP_EXCEPTIONS * int(exceptions.sum())):
            return Reason.NO_DEEP_COUNTEREXAMPLES

    # Wrong labels also occur at every depth. But a true exception reads like its own label's name, about as the usual
    # rows of that label do. If it reads like the rest of its source, then it is the source that the names describe.
    closeness = vectors @ names.T  # [rows, C]
    means = torch.zeros(len(names), len(names))  # of each label's usual rows
    for label in usual[~is_exception].unique():
        means[label] = closeness[~is_exception & (truth == label)].mean(0)
    own, other = truth[is_exception], usual[is_exception]
    towards_own = F.one_hot(own, len(names)) - F.one_hot(other, len(names))
    gains = ((closeness[is_exception] - means[other]) * towards_own).sum(1)
    usual_gains = ((means[own] - means[other]) * towards_own).sum(1)
    if gains.mean() < max(LIKELY * gains.std() / len(gains) ** 0.5, READS_LIKE * usual_gains.mean()):
        return Reason.MAY_BE_MISLABELLED
    return None
