"""Deep Feature Re-weighting (Kirichenko et al. 2023), the paper's baseline: a new head from unbiased rows."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nflkit import data
from nflkit.errors import UserError, import_extra
from nflkit.nfl import Classifier
from nflkit.runs import open_run
from nflkit.settings import DATA_SETTINGS, Settings, make_settings
from nflkit.tables.datasets import DEFAULT_PLANTS
from nflkit.training.job import Job

_STRENGTHS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)  # scikit-learn's C: the lower, the sparser


def dfr_settings(run: str | Path, **given: Any) -> Settings:
    """Settings for DFR on a run. Unless other data are given, it takes the run's own, planted words included."""
    source = open_run(run).settings
    if Path(given.get("data", source.data)).resolve() == Path(source.data).resolve():
        if source.data not in DEFAULT_PLANTS and not Path(source.data).exists():
            raise UserError(f"{run} was trained on {source.data}, which is not here: give --data, --test and --plant")
        given = {name: getattr(source, name) for name in DATA_SETTINGS} | given
    return make_settings("dfr", **given | {"run": str(run), "model": source.model})


def fit(job: Job, rows: data.Rows) -> tuple[Classifier, dict[str, Any]]:
    """Keep the fine-tuned run's encoder, and fit a linear head on its features of these unbiased rows."""
    assert job.source is not None
    model = job.runtime.place(Classifier(job.source.classifier().encoder, len(job.labels), "dfr", head="linear"))
    features = job.runtime.map_texts(model.eval().features, rows.tokens, "encoding")
    return model, {"dfr_c": fit_head(model.head.out_proj, features, rows, job.settings.seed), "history": []}


def fit_head(head: nn.Linear, features: Tensor, rows: data.Rows, seed: int) -> float:
    """Make `head` an L1 logistic regression on the rows' standardised features [N, D]. Returns the chosen C."""
    linear_model = import_extra("sklearn.linear_model", "paper")
    mean, std = features.mean(0), features.std(0).clamp(min=1e-6)
    inputs = ((features - mean) / std).double()
    if rows.offsets.any():  # scikit-learn takes no fixed offsets, so they become features that the head then lacks
        inputs = torch.cat([inputs, 10 * rows.offsets], dim=1)  # scaled up, so that the L1 penalty spares them

    def part(indices: list[int]) -> list[Any]:
        return [tensor[indices].numpy() for tensor in (inputs, rows.labels, rows.weights)]

    def regress(strength: float, indices: list[int]) -> Any:
        solver = "liblinear" if head.out_features == 2 else "saga"
        options = {"l1_ratio": 1, "solver": solver, "tol": 1e-3, "max_iter": 1000, "random_state": seed}
        return linear_model.LogisticRegression(C=strength, **options).fit(*part(indices))

    one_half, other_half = data.split_indices(rows.labels.tolist(), 0.5, seed, "DFR")
    best = max(_STRENGTHS, key=lambda strength: regress(strength, one_half).score(*part(other_half)))
    regression = regress(best, one_half + other_half)

    # Fold the standardisation into the layer: w · (x − mean) / std + b = (w / std) · x + (b − (w / std) · mean)
    weight = torch.from_numpy(regression.coef_[:, : len(std)]) / std
    bias = torch.from_numpy(regression.intercept_) - weight @ mean.double()
    if head.out_features == 2:  # scikit-learn gives one row, for class 1 against class 0
        weight, bias = torch.cat([torch.zeros_like(weight), weight]), torch.cat([torch.zeros_like(bias), bias])
    head.load_state_dict({"weight": weight.float(), "bias": bias.float()})
    return best
