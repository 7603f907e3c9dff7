"""Deep Feature Re-weighting (Kirichenko et al. 2023), the paper's baseline: a new head from unbiased rows."""

from typing import Any

import torch
from torch import Tensor, nn

from nflkit.errors import UserError, import_extra
from nflkit.nfl import Classifier
from nflkit.rows import splits
from nflkit.runtime import Runtime
from nflkit.storage.run import Run
from nflkit.training.rows import Rows

_STRENGTHS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)  # scikit-learn's C: the lower, the sparser


def fit(model: Classifier, rows: Rows, fine_tuned: Run, seed: int, runtime: Runtime) -> float:
    """Take the run's encoder, and fit a linear head on its features of these unbiased rows. Gives the chosen C."""
    model.encoder = fine_tuned.classifier().encoder
    features = runtime.map_texts(runtime.place(model).eval().features, rows.tokens, "encoding")
    return fit_head(model.head.get_submodule("out_proj"), features, rows, seed)


def fit_head(head: nn.Module, features: Tensor, rows: Rows, seed: int) -> float:
    """Make `head` an L1 logistic regression on the rows' standardised features [N, D]. Returns the chosen C."""
    linear_model = import_extra("sklearn.linear_model", "paper")
    mean = features.mean(0)
    std = features.std(0).clamp(min=1e-6)
    inputs = ((features - mean) / std).double()
    if rows.offsets.any():  # scikit-learn takes no fixed offsets, so they become features that the head then lacks
        inputs = torch.cat([inputs, 10 * rows.offsets], dim=1)  # scaled up, so that the L1 penalty spares them

    def part(indices: list[int]) -> list[Any]:
        return [tensor[indices].numpy() for tensor in (inputs, rows.labels, rows.weights)]

    def regress(strength: float, indices: list[int]) -> Any:
        solver = "liblinear" if head.out_features == 2 else "saga"
        options = {"l1_ratio": 1, "solver": solver, "tol": 1e-3, "max_iter": 1000, "random_state": seed}
        return linear_model.LogisticRegression(C=strength, **options).fit(*part(indices))

    one_half, other_half = splits.draw(rows.examples, 0.5, seed, "DFR")
    if not other_half:
        raise UserError(f"{len(one_half)} rows are too few for DFR to choose its C: raise --fraction")
    best = max(_STRENGTHS, key=lambda strength: regress(strength, one_half).score(*part(other_half)))
    regression = regress(best, one_half + other_half)

    # Fold the standardisation into the layer: w · (x − mean) / std + b = (w / std) · x + (b − (w / std) · mean)
    weight = torch.from_numpy(regression.coef_[:, : len(std)]) / std
    bias = torch.from_numpy(regression.intercept_) - weight @ mean.double()
    if head.out_features == 2:  # scikit-learn gives one row, for class 1 against class 0
        weight = torch.cat([torch.zeros_like(weight), weight])
        bias = torch.cat([torch.zeros_like(bias), bias])
    head.load_state_dict({"weight": weight.float(), "bias": bias.float()})
    return best
