"""Suspect words found without training, and the offsets that cancel them. Not in the paper.

Words that mean much the same should lean to the same label. One that leans far more than its
kin is suspect. Shapes: W words, A anchors (the most frequent words), C classes.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.checkpoint import Pretrained
from nflkit.data import Example, holds
from nflkit.errors import UserError
from nflkit.word_counts import WordCounts, label_shares, leaning

_ANCHORS = 2500
_AUTO_SCORE, _AUTO_ROWS = 4.5, 100


class Suspect(NamedTuple):
    word: str
    score: float  # roughly, standard deviations beyond what its meaning explains
    label: int
    rows: int
    share: float  # of those rows, under `label`


def audit(counts: WordCounts, base: Pretrained, min_count: int = 5) -> list[Suspect]:
    """The words in at least `min_count` rows, those that lean most beyond their meaning first."""
    shares = label_shares(counts)
    frequent = sorted(
        (w for w in counts if sum(counts[w].values()) >= min_count), key=lambda w: -sum(counts[w].values())
    )
    pieces = base.tokenizer.encode_batch_fast([" " + word for word in frequent], add_special_tokens=False)
    tokens = {word: encoding.ids for word, encoding in zip(frequent, pieces, strict=True) if encoding.ids}
    if not tokens or len(shares) < 2:
        return []
    words, table = list(tokens), base.word_embeddings()
    vectors = torch.stack([table[ids].mean(0) for ids in tokens.values()])
    labels = [leaning(counts[word], shares) for word in words]
    rows = torch.tensor([sum(counts[word].values()) for word in words], dtype=torch.float64)
    hits = torch.tensor([counts[word][label] for word, label in zip(words, labels, strict=True)], dtype=torch.float64)
    prior = torch.tensor([shares.get(c, 1e-9) for c in range(max(shares) + 1)], dtype=torch.float64)  # [C]

    # A plural's rows are among its singular's, so it must not vouch for it: the two share one place.
    index = {word: i for i, word in enumerate(words)}
    stems = list(range(len(words)))
    for i in sorted(stems, key=lambda i: len(words[i])):
        if len(words[i]) > 3 and words[i].endswith("s"):
            stems[i] = stems[index.get(words[i][:-1], i)]
    anchors = [i for i, stem in enumerate(stems) if stem == i][:_ANCHORS]
    by_label = torch.zeros(len(anchors), len(prior), dtype=torch.float64)
    for place, i in enumerate(anchors):
        by_label[place, list(counts[words[i]])] = torch.tensor(list(counts[words[i]].values()), dtype=torch.float64)
    leans, variances = _log_odds(by_label, rows[anchors, None], prior)  # each [A, C]
    noise = variances[range(len(anchors)), [labels[i] for i in anchors]]
    expected = _expected_leans(vectors, anchors, leans.float(), noise.float(), stems, torch.tensor(labels))
    scores = _surprise(hits, rows, expected, prior[labels])

    suspects: dict[int, Suspect] = {}
    for i in scores.argsort(descending=True, stable=True).tolist():
        suspect = Suspect(words[i], scores[i].item(), labels[i], int(rows[i]), (hits[i] / rows[i]).item())
        suspects.setdefault(stems[i], suspect)
    return list(suspects.values())


def _log_odds(hits: Tensor, rows: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """A label's log-odds among a word's rows, less its prior's, and their sampling variance."""
    smaller = torch.minimum(prior, 1 - prior)  # pseudo-counts in the prior's ratio, the smaller being 1
    a, b = hits + prior / smaller, rows - hits + (1 - prior) / smaller
    return (a / b).log() - prior.logit(), 1 / a + 1 / b


def _expected_leans(
    vectors: Tensor, anchors: list[int], leans: Tensor, noise: Tensor, stems: list[int], labels: Tensor
) -> Tensor:
    """[W]: each word's lean to its label, as a Gaussian process on meanings predicts it from the other anchors."""
    unit = F.normalize(vectors - vectors[anchors].mean(0))

    def kernel(some: Tensor | list[int]) -> Tensor:
        cosines = unit[some] @ unit[anchors].T
        return (cosines + cosines.relu().square()) / 2

    # relu(C)² need not be positive definite, so this is no place for Cholesky's method.
    inverse = torch.linalg.inv(kernel(anchors) + torch.diag(noise + 0.05))  # [A, A]
    weights = inverse @ leans  # [A, C]
    left_out = leans - weights / inverse.diagonal()[:, None]  # each anchor, predicted without itself
    place = torch.full((len(unit),), -1).index_put_((torch.tensor(anchors),), torch.arange(len(anchors)))
    parts = []
    for some, label in zip(torch.tensor(stems).split(2048), labels.split(2048), strict=True):
        predicted = (kernel(some) * weights.T[label]).sum(1)
        parts.append(torch.where(place[some] >= 0, left_out[place[some], label], predicted))
    return torch.cat(parts)


def _surprise(hits: Tensor, rows: Tensor, expected: Tensor, prior: Tensor) -> Tensor:
    """The signed root of a likelihood-ratio statistic, for `hits` of `rows` where the lean should be `expected`.

    The true log-odds θ may stray from the prediction, more so for a rare word, whose embedding says
    less, and for a strongly genuine one. A ratio of likelihoods, unlike one of residuals, gives full
    weight to a word that has no row under another label.
    """
    centre, variance = expected + prior.logit(), 0.05 + 2 / rows.sqrt() + 0.1 * expected.square()
    theta = centre
    for halving in range(30):  # bisect for the θ that suits both the prediction and the counts best
        slope = hits - rows * theta.sigmoid() - (theta - centre) / variance
        theta = theta + slope.sign() * 8 / 2**halving
    misses = rows - hits
    best = torch.xlogy(hits, hits / rows) + torch.xlogy(misses, misses / rows)
    fitted = hits * F.logsigmoid(theta) + misses * F.logsigmoid(-theta)
    return (theta - centre).sign() * (2 * (best - fitted) + (theta - centre).square() / variance).clamp(min=0).sqrt()


def worth_cancelling(suspects: Sequence[Suspect]) -> list[str]:
    """The words that `--debias auto` cancels."""
    return [s.word for s in suspects if s.score >= _AUTO_SCORE and s.rows >= _AUTO_ROWS]


def cancelling_offsets(
    words: Sequence[str], training: Sequence[Example], validation: Sequence[Example], classes: int
) -> Tensor:
    """Logits [N, C] for the training and then the validation rows, from an expert that sees only these words.

    Added to the classifier's, they make a product of experts (Clark et al. 2019): the words' tie
    to the label is already explained, so the classifier gains nothing by learning it.
    """
    rows = [*training, *validation]
    if not words:
        return torch.zeros(1, classes).expand(len(rows), -1)
    present = torch.tensor([holds(word, rows) for word in words]).T.float()  # [N, words]
    labels = torch.tensor([e.label for e in training])
    weight, bias = torch.zeros(len(words), classes, requires_grad=True), torch.zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        # A word that separates the labels would have no finite weight without the L2 term.
        value = F.cross_entropy(present[: len(labels)] @ weight + bias, labels, reduction="sum")
        value = value + 0.5 * weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return present @ weight.detach()  # without the bias: the classifier must still learn the class prior


def words_to_cancel(debias: Sequence[str], rows: list[Example], words: WordCounts, base: Pretrained) -> list[str]:
    if not debias:
        return []
    chosen = worth_cancelling(audit(words, base)) if debias[0] == "auto" else list(debias)
    for word in chosen:
        if not any(holds(word, rows)):
            raise UserError(f"--debias: {word!r} never occurs in the training rows: choose a word that does")
    logging.getLogger("nfl").info(
        f"cancelling: {', '.join(chosen)}" if chosen else "no word is suspect enough, so nothing is cancelled"
    )
    return chosen
