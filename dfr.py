"""Deep Feature Re-weighting (Kirichenko et al. 2023), the paper's baseline: a new head from unbiased rows."""

from typing import Any

import torch
from torch import Tensor, nn

from data import split_indices
from errors import import_extra

_STRENGTHS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)  # scikit-learn's C: the lower, the sparser


def fit_head(head: nn.Linear, features: Tensor, labels: Tensor, offsets: Tensor, seed: int) -> float:
    """Make `head` an L1 logistic regression on the standardised features [N, D]. Returns the chosen C."""
    linear_model = import_extra("sklearn.linear_model", "paper")
    mean, std = features.mean(0), features.std(0).clamp(min=1e-6)
    x, y = ((features - mean) / std).double(), labels.numpy()
    if offsets.any():  # scikit-learn takes no fixed offsets: they are features, which the head then lacks
        x = torch.cat([x, 10 * offsets], dim=1)  # scaled up, so that the L1 penalty spares them

    def fit(strength: float, rows: list[int]) -> Any:
        solver = "liblinear" if head.out_features == 2 else "saga"
        options = {"l1_ratio": 1, "solver": solver, "tol": 1e-3, "max_iter": 1000, "random_state": seed}
        return linear_model.LogisticRegression(C=strength, **options).fit(x[rows].numpy(), y[rows])

    one, other = split_indices(labels.tolist(), 0.5, seed, "DFR")
    best = max(_STRENGTHS, key=lambda strength: fit(strength, one).score(x[other].numpy(), y[other]))
    regression = fit(best, one + other)

    # Fold the standardising into the layer. For two classes there is one row: class 1 against 0.
    weight = torch.from_numpy(regression.coef_[:, : len(std)]) / std
    bias = torch.from_numpy(regression.intercept_) - weight @ mean.double()
    head.weight.data.zero_()[-len(weight) :] = weight
    head.bias.data.zero_()[-len(bias) :] = bias
    return best
