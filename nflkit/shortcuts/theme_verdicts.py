"""Is a theme what its label means, or where its label's rows came from? Only the labels' names can tell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit import data
from nflkit.shortcuts.sentence_encoder import SentenceEncoder, row_vectors
from nflkit.shortcuts.themes import Theme, decide_the_label, sort_into_sources

SPLITS = 0.3  # the gap from which a theme goes far to decide its label, if most labels have one
SPLITS_ALONE = 0.5  # the same, if they do not
RELATED = 1.3  # the affinity from which words belong to a label's name
_FIRST_ROWS, _MOST_ROWS = 300, 1500  # for a first look, and for a verdict
_MOST_UNCLEAR = 0.2  # the share of rows near the border between the sources; in one Gaussian cloud it is 0.31
_FEWEST_EXCEPTIONS = 0.01  # of the half of a source's rows that are nearest to its theme
_NO_NAMES = "The labels have no names to compare it with. Names such as positive or billing would help."


class Judged(NamedTuple):
    verdict: str
    reasons: list[str]
    splits: bool  # whether it goes far to decide the label


def judge_themes(
    themes: Sequence[Theme], texts: Sequence[str], labels: np.ndarray, names: Tensor | None, encoder: SentenceEncoder
) -> list[Judged]:
    """The themes come widest gap first, and `names` has the labels' directions."""

    def is_related(theme: Theme) -> bool:
        return names is not None and bool((encoder.vectors(theme.words) @ names[theme.label]).mean() >= RELATED)

    def most_labels_have(some: Sequence[Theme]) -> bool:
        return 2 * len({theme.label for theme in some}) > len(np.unique(labels))

    rivals = [theme for theme in themes if not is_related(theme)]
    leading = list({theme.label: theme for theme in reversed(rivals) if theme.gap >= SPLITS}.values())
    splitting = leading if most_labels_have(leading) else [theme for theme in leading if theme.gap >= SPLITS_ALONE]
    doubt: str | None = "Only you can say whether the label means this."
    if leading or most_labels_have(rivals):
        # A short text holds few of a theme's words, so from here on the rows are compared with it by their meaning.
        vectors, truth = _sample(texts, labels, np.unique(labels).tolist(), _FIRST_ROWS)
        if len(truth.unique()) == 2:
            splitting += [theme for theme in leading if _decides_alone(theme, vectors, truth, encoder)]
        rivals = [theme for theme in _nearest_themes(themes, vectors, truth, encoder) if not is_related(theme)]
        if most_labels_have(rivals):
            doubt = "The themes do not decide the label, but a model may still lean on them."
            if _decide_together(rivals, vectors, truth, encoder):
                are_separate, doubt = _judge_as_sources(rivals, texts, labels, names, encoder)
                splitting = rivals if are_separate else splitting
    if names is None:
        doubt = _NO_NAMES

    judged = []
    for theme in themes:
        reason = f"It is in {theme.share:.0%} of that label's rows, and in {theme.others:.0%} of the others."
        splits = any(theme is other for other in splitting)
        if is_related(theme):
            verdict, why = "genuine", "It is near its label's name in meaning."
        elif doubt is None and splits:
            verdict = "shortcut"
            why = "It is unrelated to the label's name, and the rows that break the tie are labelled by what they say."
        else:
            verdict, why = "unsure", doubt or "Cancelling the leading themes may cancel it too."
        judged.append(Judged(verdict, [reason, why], splits))
    return judged


def _sample(texts: Sequence[str], labels: np.ndarray, wanted: list[int], size: int) -> tuple[Tensor, Tensor]:
    """The vectors and the labels of some rows, as many of each wanted label as it has or its share of `size` allows."""
    each = max(1, size // len(wanted))
    samples = [data.sample(np.flatnonzero(labels == label).tolist(), each, 0, "sources") for label in wanted]
    rows = sorted(row for sample in samples for row in sample)
    return row_vectors(tuple(texts[row] for row in rows), "cpu"), torch.from_numpy(labels[rows]).long()


def _are_separate(source: Tensor) -> bool:
    return bool((source < 0).float().mean() <= _MOST_UNCLEAR)


def _decides_alone(theme: Theme, vectors: Tensor, labels: Tensor, encoder: SentenceEncoder) -> bool:
    """The other rows may have no theme of their own, as tweets have none."""
    centre = encoder.centre(theme.words)
    source = sort_into_sources(vectors, torch.stack([centre, -centre]), labels)
    return decide_the_label(source, labels) and _are_separate(source)


def _decide_together(themes: Sequence[Theme], vectors: Tensor, labels: Tensor, encoder: SentenceEncoder) -> bool:
    has_theme = torch.isin(labels, torch.tensor([theme.label for theme in themes]))
    centres = torch.stack([encoder.centre(theme.words) for theme in themes])
    return decide_the_label(sort_into_sources(vectors[has_theme], centres, labels[has_theme]), labels[has_theme])


def _nearest_themes(themes: Sequence[Theme], vectors: Tensor, labels: Tensor, encoder: SentenceEncoder) -> list[Theme]:
    """For each label, the theme that is nearest to what sets its rows apart."""

    def nearness(theme: Theme) -> float:
        return float((vectors[labels == theme.label] - vectors.mean(0)).sum(0) @ encoder.centre(theme.words))

    return list({theme.label: theme for theme in sorted(themes, key=nearness)}.values())


def _judge_as_sources(
    themes: Sequence[Theme], texts: Sequence[str], labels: np.ndarray, names: Tensor | None, encoder: SentenceEncoder
) -> tuple[bool, str | None]:
    """Whether the rows fall apart by these themes, one for each of several labels, and any doubt that remains."""
    vectors, truth = _sample(texts, labels, [theme.label for theme in themes], _MOST_ROWS)
    centres = torch.stack([encoder.centre(theme.words) for theme in themes])
    source = sort_into_sources(vectors, centres, truth)
    if not _are_separate(source):
        return False, "The rows do not fall into separate kinds of text, so it may be a part of what the label means."
    if names is None:
        return True, _NO_NAMES
    return True, _doubt_of_exceptions(themes, centres, vectors, source, truth, names)


def _doubt_of_exceptions(
    themes: Sequence[Theme], centres: Tensor, vectors: Tensor, source: Tensor, truth: Tensor, names: Tensor
) -> str | None:
    """Why the rows that break the tie do not show the themes to be sources. None if they do."""
    vectors, truth, source = vectors[source >= 0], truth[source >= 0], source[source >= 0]
    usual = torch.tensor([theme.label for theme in themes])[source]
    is_exception = truth != usual

    # If a theme is what the label means, the exceptions are borderline rows. A source has them at every depth.
    for number, centre in enumerate(centres):
        depth, exceptions = vectors[source == number] @ centre, is_exception[source == number]
        deep = exceptions[depth > depth.median()]
        if deep.sum() < max(2, _FEWEST_EXCEPTIONS * len(deep), int(exceptions.sum()) / 5):
            return "Hardly any row that is plainly about it has another label, so it may be what the label means."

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
    if gains.mean() < 2 * gains.std() / len(gains) ** 0.5 or gains.mean() < usual_gains.mean() / 3:
        return "The rows that break the tie do not read like their label's name, so they may just be mislabelled."
    return None
