"""After the second stage, the model learns production texts with labels of its own.

A model that only taught itself would repeat its mistakes. So a logistic regression on the pretrained encoder's vectors
gives a second opinion, and only the texts of which the two together are surest are learnt.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit import data
from nflkit.features.expert import minimise
from nflkit.features.sentence_encoder import text_vectors
from nflkit.rows.production import one_of_each
from nflkit.rows.row import Row
from nflkit.thresholds import FEWEST_PRODUCTION
from nflkit.training.learner import Learner
from nflkit.training.rows import Rows, one_after_another

_MOST_TEXTS = 900
_SURER = 2 / 3  # the share of each label's texts that is learnt
_TRUE_ROWS = 200  # the labelled rows are repeated until they are so many
_OLD_ROWS = 300  # for the regression
_SHARE_OF_RATES = 0.5
_L2 = 0.1  # the regression's penalty, beside a loss in which each labelled row counts once


def self_train(learner: Learner, labelled: Rows, unlabelled: Sequence[Row]) -> int:
    """One more epoch, if there are enough texts. Gives how many of them it learnt."""
    texts = data.sample(one_of_each(unlabelled), _MOST_TEXTS, learner.hyper.seed, "self-training")
    if len(texts) < FEWEST_PRODUCTION:
        return 0
    pool = learner.tokenise([replace(row, label=0) for row in texts])
    labelled = learner.weighted(labelled)
    probabilities = learner.logits(pool).softmax(1) + _second_opinion(learner, labelled, pool)
    confidences, pool.labels = probabilities.max(1)

    surest = []
    for label in labelled.labels.unique():  # another label may not occur in production at all
        rows = (pool.labels == label).nonzero()[:, 0]
        ranked = rows[confidences[rows].argsort(descending=True, stable=True)]
        surest += ranked[: round(_SURER * len(rows))].tolist()
    if not surest:
        return 0
    repeated = [labelled] * max(1, round(_TRUE_ROWS / len(labelled.tokens)))
    old = learner.old_sample(len(repeated) * len(labelled.tokens), "self-training")
    learner.fit([one_after_another([learner.weighted(pool.only(surest)), *repeated, old])], _SHARE_OF_RATES)
    return len(surest)


def _second_opinion(learner: Learner, labelled: Rows, pool: Rows) -> Tensor:
    """[texts, C]: the regression's probabilities. The old rows together count as much as the labelled ones."""
    old = learner.old_sample(_OLD_ROWS, "second opinion")
    old.weights = old.weights * len(labelled.tokens) / _OLD_ROWS
    known = one_after_another([labelled, old])
    pretrained = learner.tokenise.base.encoder()
    learner.runtime.for_prediction(pretrained)
    vectors = text_vectors(pretrained, [*known.tokens, *pool.tokens], learner.runtime)
    seen, unseen = F.normalize(vectors - vectors.mean(0)).split([len(known.tokens), len(pool.tokens)])

    weight = torch.zeros(vectors.shape[1], learner.classes, requires_grad=True)
    bias = torch.zeros(learner.classes, requires_grad=True)

    def loss() -> Tensor:
        losses = F.cross_entropy(seen @ weight + bias, known.labels, reduction="none")
        return known.weights @ losses + _L2 * weight.square().sum() / 2

    minimise(loss, [weight, bias], steps=200)
    return (unseen @ weight + bias).detach().softmax(1)
