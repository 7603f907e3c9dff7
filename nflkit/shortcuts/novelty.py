"""Production texts that are unlike any training row, as those of a class that training never saw are."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.data import sample
from nflkit.features.sentence_encoder import SentenceEncoder
from nflkit.intervals import wilson
from nflkit.rows.row import Row
from nflkit.text import joined, tokens_of
from nflkit.thresholds import CLEAR, UNLIKE

_TRAINING_ROWS, _PRODUCTION_ROWS, _SHOWN = 5000, 2000, 3


class Novelty(NamedTuple):
    share: float  # of the production texts
    examples: list[Row]


def novelty(training: Sequence[Row], production: Sequence[Row], encoder: SentenceEncoder) -> Novelty | None:
    """None unless such texts are clearly more frequent than they are among the training rows themselves."""
    training = sample(training, _TRAINING_ROWS, 0, "novelty")
    production = sample(production, _PRODUCTION_ROWS, 0, "novelty")
    vectors = _vectors([*training, *production], encoder)
    old, new = vectors[: len(training)], vectors[len(training) :]
    usual = (old @ old.T).fill_diagonal_(-1).amax(1)
    nearest = (new @ old.T).amax(1)
    unlike = (nearest < usual.quantile(UNLIKE)).nonzero()[:, 0]
    share = len(unlike) / len(production)
    if wilson(share, len(production), CLEAR)[0] <= wilson(UNLIKE, len(training), CLEAR)[1]:
        return None
    # Those with most in common with the other unlike texts say best what is new.
    typical = (new[unlike] @ new[unlike].mean(0)).argsort(descending=True, stable=True)
    return Novelty(share, [production[i] for i in unlike[typical[:_SHOWN]].tolist()])


def _vectors(rows: Sequence[Row], encoder: SentenceEncoder) -> Tensor:
    """[N, D]: the sum of each text's word vectors, in which rare words count most. It is far faster than encoding."""
    bags = [sorted({encoder.place[t] for t in tokens_of(joined(row.input)) if t in encoder.place}) for row in rows]
    ids = torch.tensor([i for bag in bags for i in bag], dtype=torch.long)
    sizes = torch.tensor([len(bag) for bag in bags])
    weights = (len(rows) / ids.bincount().clamp(min=1)).log()[ids]
    return F.normalize(
        F.embedding_bag(ids, encoder.table, sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=weights)
    )
