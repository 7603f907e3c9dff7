"""The audit's score: how much more a feature goes with a label than its meaning explains.

A feature's *ratio* is its log-odds ratio for a label. Words that mean much the same should have much the same ratios.
Shapes: F features, A anchors (the most frequent words), C classes, and the embeddings' size D.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.models.embeddings import Embeddings
from nflkit.thresholds import RARE_VARIANCE, STRONG_VARIANCE, WORD_VARIANCE

ANCHORS = 2500


def embed(words: Sequence[str], embeddings: Embeddings) -> Tensor:
    """[words, D]: the mean input embedding of each word's tokens, as it stands in running text."""
    pieces = embeddings.tokenizer.encode_batch_fast([" " + word for word in words], add_special_tokens=False)
    ids = torch.tensor([i for piece in pieces for i in piece.ids], dtype=torch.long)
    sizes = torch.tensor([len(piece.ids) for piece in pieces], dtype=torch.long)
    return F.embedding_bag(ids, embeddings.table, offsets=sizes.cumsum(0) - sizes, mode="mean")


def log_odds(hits: Tensor, rows: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """The ratio: a label's log-odds among a feature's rows, less its prior's. Also the ratio's sampling variance."""
    smaller = torch.minimum(prior, 1 - prior)  # pseudo-counts in the prior's ratio, the smaller being 1
    a, b = hits + prior / smaller, rows - hits + (1 - prior) / smaller
    return (a / b).log() - prior.logit(), 1 / a + 1 / b


def z_scores(counts: Tensor, prior: Tensor) -> Tensor:
    """[F, C]: by how many standard deviations each label is more frequent among a feature's rows than by chance."""
    rows = counts.sum(1, keepdim=True)
    return (counts - rows * prior) / (rows * (prior * (1 - prior) + 1e-9)).sqrt()


class MeaningModel:
    """A Gaussian process that predicts a word's ratio from its embedding, fitted on the anchors."""

    def __init__(self, vectors: Tensor, ratios: Tensor, noise: Tensor) -> None:
        """The anchors' embeddings [A, D], their ratios [A, C], and those ratios' sampling variance [A]."""
        self.centre = vectors.mean(0)
        self.anchors = self.unit(vectors)
        # relu(cosine)² need not be positive definite, so this is no place for Cholesky's method.
        self.inverse = torch.linalg.inv(self.kernel(vectors) + torch.diag(noise.float() + WORD_VARIANCE))  # [A, A]
        self.weights = self.inverse @ ratios.float()  # [A, C]
        self.left_out = ratios.float() - self.weights / self.inverse.diagonal()[:, None]  # each anchor, without itself

    def unit(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors - self.centre)

    def kernel(self, vectors: Tensor) -> Tensor:
        cosines = self.unit(vectors) @ self.anchors.T
        return cosines.relu().square_().add_(cosines).div_(2)

    def of_words(self, vectors: Tensor, anchor: Tensor) -> Tensor:
        """[words, C]: their expected ratios. `anchor` has each word's place among the anchors, or -1 if it has none."""
        expected, is_new = self.left_out[anchor], anchor < 0
        expected[is_new] = torch.cat([self.kernel(some) @ self.weights for some in vectors[is_new].split(1024)])
        return expected

    def of_family(self, kernel: Tensor, rows: Tensor, anchor: Tensor) -> Tensor:
        """[C]: the mean expected ratio of the words with this kernel, by their rows. None vouches for another."""
        out = anchor[anchor >= 0].unique()
        inverse = self.inverse[out]  # it is symmetric, so these rows are also its columns
        mean = (rows / rows.sum()).float() @ kernel  # [A]
        of_own_anchors = inverse @ mean @ torch.linalg.solve(inverse[:, out], self.weights[out])
        return mean @ self.weights - of_own_anchors


def surprise(
    hits: Tensor, rows: Tensor, expected: Tensor, prior: Tensor, doubt: Tensor | float = WORD_VARIANCE
) -> Tensor:
    """The signed root of a likelihood-ratio statistic, for `hits` of `rows` where the ratio should be `expected`.

    The true log-odds θ may stray from the prediction by a variance of `doubt`. It strays more for a rare word,
    whose embedding says less, and for a strongly genuine one. A ratio of likelihoods, unlike one of residuals,
    gives full weight to a word that has no row under another label.
    """
    centre = expected + prior.logit()
    variance = doubt + RARE_VARIANCE / rows.sqrt() + STRONG_VARIANCE * expected.square()
    theta = centre
    for halving in range(30):  # bisect for the θ that suits both the prediction and the counts best
        slope = hits - rows * theta.sigmoid() - (theta - centre) / variance
        theta = theta + slope.sign() * 8 / 2**halving
    misses = rows - hits
    best = torch.xlogy(hits, hits / rows) + torch.xlogy(misses, misses / rows)
    fitted = hits * F.logsigmoid(theta) + misses * F.logsigmoid(-theta)
    return (theta - centre).sign() * (2 * (best - fitted) + (theta - centre).square() / variance).clamp(min=0).sqrt()


def scores(counts: Tensor, expected: Tensor, prior: Tensor, doubt: Tensor | float = WORD_VARIANCE) -> Tensor:
    """[F]: the surprise at the label that a feature favours most, or at the one that it avoids most if that is greater.

    With two labels these are the same. With more, a shortcut may only say "not neutral".
    """
    z, rows = z_scores(counts, prior), counts.sum(1)
    sides = []
    for labels, sign in ((z.argmax(1), 1), (z.argmin(1), -1)):
        hits, ratio = (values.gather(1, labels[:, None])[:, 0] for values in (counts, expected))
        sides.append(sign * surprise(hits, rows, ratio.double(), prior[labels], doubt))
    return torch.maximum(*sides)
