"""The audit of labelled rows: which features give the label away, and why. It is not in the paper."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nflkit.data import Example
from nflkit.models.embeddings import Embeddings
from nflkit.shortcuts import meaning
from nflkit.shortcuts.duplicates import find_duplicates
from nflkit.shortcuts.scoring import Scorer
from nflkit.shortcuts.token_index import Indices, TokenIndex
from nflkit.shortcuts.verdicts import VERDICTS, Judge


class Suspect(NamedTuple):
    word: str  # the feature's spelling
    kind: str
    score: float  # roughly, standard deviations beyond what its meaning explains
    label: int  # the one that it favours most
    rows: Indices  # the examples that hold it, without near-duplicates
    share: float  # of those rows, under `label`
    verdict: str
    reasons: list[str]


class Audit(NamedTuple):
    suspects: list[Suspect]  # by verdict, and then by score
    duplicates: int  # the rows that were left out
    conflicts: list[tuple[int, int]]  # pairs of examples with nearly the same text and different labels
    score_fits: bool  # if not, no feature is called a shortcut
    surprising_share: float  # of the common words, those with a score above 3


def audit(examples: Sequence[Example], labels: Sequence[str], embeddings: Embeddings, min_count: int = 5) -> Audit:
    """Judge the features that are in at least `min_count` rows."""
    index = TokenIndex([example.text for example in examples])
    kept, conflicts = find_duplicates(index, [example.label for example in examples])
    index.keep_rows(kept)
    positions = np.flatnonzero(kept).astype(np.int32)
    present = sorted({example.label for example in examples})
    if len(present) < 2:
        return Audit([], len(examples) - len(positions), conflicts, True, 0.0)

    scorer = Scorer([examples[i] for i in positions.tolist()], index, embeddings, min_count)
    ranked = scorer.all_features()
    judge = Judge(scorer, ranked, [labels[label] for label in present])
    suspects = []
    for scored in ranked:
        spelling, kind, rows, _ = scored.candidate
        label = int(meaning.z_scores(scored.counts[None], scored.prior).argmax())
        figures = (scored.score, present[label], positions[rows], scored.counts[label].item() / len(rows))
        suspects.append(Suspect(spelling, kind, *figures, *judge.verdict(scored, label)))
    suspects.sort(key=lambda suspect: VERDICTS.index(suspect.verdict))
    return Audit(suspects, len(examples) - len(positions), conflicts, judge.score_fits, judge.surprising_share)


def why_it_abstains(found: Audit) -> str:
    return (
        f"{found.surprising_share:.0%} of the common words lean more than their meaning explains, as they do when the"
        " labels are topics, so the score cannot tell a shortcut from a keyword"
    )
