"""Is a theme what its label means, or where its label's rows came from? Only the labels' names can tell."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit import data
from nflkit.shortcuts.sentence_encoder import SentenceEncoder, row_vectors
from nflkit.shortcuts.themes import Theme, sort_into_sources

SPLITS = 0.3  # the gap from which a theme goes far to decide its label
RELATED = 1.3  # the affinity from which words belong to a label's name
_MOST_ROWS = 1500
_DECIDES = 0.8  # the share of their rows that the sources must label rightly
_FEWEST_EXCEPTIONS = 0.01  # of the half of a source's rows that are nearest to its theme


def judge_themes(
    themes: Sequence[Theme], texts: Sequence[str], labels: np.ndarray, names: Tensor | None, encoder: SentenceEncoder
) -> list[tuple[str, list[str]]]:
    """Each theme's verdict and reasons. The themes come widest gap first, and `names` has the labels' directions."""

    def is_related(theme: Theme) -> bool:
        return names is not None and bool((encoder.vectors(theme.words) @ names[theme.label]).mean() >= RELATED)

    leading = {theme.label: theme for theme in reversed(themes)}
    sources = [theme for theme in leading.values() if theme.gap >= SPLITS and not is_related(theme)]
    doubt: str | None = "Only you can say whether the label means this."
    if names is None:
        doubt = "The labels have no names to compare it with. Names such as positive or billing would help."
    elif 2 * len(sources) > len(np.unique(labels)):
        doubt = _doubt_of_sources(sources, texts, labels, names, encoder)

    verdicts = []
    for theme in themes:
        reason = f"It is in {theme.share:.0%} of that label's rows, and in {theme.others:.0%} of the others."
        if is_related(theme):
            verdicts.append(("genuine", [reason, "It is near its label's name in meaning."]))
        elif doubt is None and any(theme is source for source in sources):
            found = (
                "It is unrelated to the label's name, and the rows that break the tie are labelled by what they say."
            )
            verdicts.append(("shortcut", [reason, found]))
        else:
            verdicts.append(("unsure", [reason, doubt or "Cancelling the leading themes may cancel it too."]))
    return verdicts


def _doubt_of_sources(
    themes: Sequence[Theme], texts: Sequence[str], labels: np.ndarray, names: Tensor, encoder: SentenceEncoder
) -> str | None:
    """Why these themes, one for each of several labels, cannot be shown to be sources. None if they are."""
    rows = np.flatnonzero(np.isin(labels, [theme.label for theme in themes])).tolist()
    undecided = "The themes do not decide the label, but a model may still lean on them."
    if 2 * np.isin(rows, np.concatenate([theme.candidate.rows for theme in themes])).sum() < len(rows):
        return undecided
    rows = data.sample(rows, _MOST_ROWS, 0, "sources")
    vectors = row_vectors(tuple(texts[row] for row in rows), "cpu")
    centres = torch.stack([encoder.centre(theme.words) for theme in themes])
    source = sort_into_sources(vectors, centres)
    vectors, truth, source = vectors[source >= 0], torch.from_numpy(labels[rows])[source >= 0], source[source >= 0]
    usual = torch.tensor([theme.label for theme in themes])[source]
    is_exception = truth != usual
    if not len(truth) or is_exception.float().mean() > 1 - _DECIDES:
        return undecided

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
