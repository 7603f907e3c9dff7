"""Deep Feature Re-weighting (Kirichenko et al. 2023), the paper's baseline: a new head from unbiased rows."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nflkit import data
from nflkit.errors import UserError, import_extra
from nflkit.nfl import FROZEN_ENCODER, Classifier
from nflkit.runs import json_files, open_run
from nflkit.runtime import Runtime
from nflkit.settings import DATA_SETTINGS, FILE_SETTINGS, Settings, make_settings
from nflkit.tables import splits
from nflkit.tables.datasets import DEFAULT_PLANTS, Dataset, check_pairs
from nflkit.tables.in_memory import IN_MEMORY
from nflkit.tables.table import Held
from nflkit.terminal import log

_STRENGTHS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)  # scikit-learn's C: the lower, the sparser


def dfr_settings(run: str | Path, **given: Any) -> Settings:
    """Settings for DFR on a run. Unless other data are given, it takes the run's own, planted words included."""
    source = open_run(run).settings
    rows = given.get("data") or source.data
    if Path(rows).resolve() == Path(source.data).resolve():
        if rows not in DEFAULT_PLANTS and not isinstance(rows, Held) and not Path(rows).exists():
            raise UserError(f"{run} was trained on {source.data}, which is not here: give --data, --test and --plant")
        own = {name: getattr(source, name) for name in (*DATA_SETTINGS, *FILE_SETTINGS, "seed")}
        if lost := [name for name in own if IN_MEMORY in str(own[name]) and given.get(name) is None]:
            raise UserError(f"{run} was given rows in memory: give {lost[0]} again")
        given = own | {name: value for name, value in given.items() if value is not None}
    return make_settings("dfr", **given | {"run": str(run), "model": None})


def as_its_run(settings: Settings) -> Settings:
    """DFR reads and splits the rows as its run did, or it would be tested on rows that the encoder learnt from."""
    import_extra("sklearn", "paper")
    run = open_run(settings.run or "")
    if (method := run.settings.method) in FROZEN_ENCODER:
        raise UserError(f"{settings.run} is an {method} run, with an untrained encoder: give DFR a finetune run")
    same = {name: getattr(run.settings, name) for name in ("paper_split", "ignored_tokenizer_options", "max_length")}
    return replace(settings, model=run.base.name, split_seed=run.settings.seed, head="linear", **same)


def check_rows(run: str, dataset: Dataset) -> None:
    record = json_files.read(Path(run), "run.json")
    check_pairs(bool(dataset.sides), bool(record.get("sides")), "--data")
    if record["data_hash"] != dataset.digest:
        message = f"these are not the training and test rows of {run}: make sure that it never saw the test rows"
        log.warning(message)


def fit(model: Classifier, rows: data.Rows, settings: Settings, runtime: Runtime) -> dict[str, Any]:
    """Take the fine-tuned run's encoder, and fit a linear head on its features of these unbiased rows."""
    model.encoder = open_run(settings.run or "").classifier().encoder
    features = runtime.map_texts(runtime.place(model).eval().features, rows.tokens, "encoding")
    return {"dfr_c": fit_head(model.head.out_proj, features, rows, settings.seed), "history": []}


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
        if getattr(linear_model.LogisticRegression(), "penalty", None) == "l2":  # before 1.8 it ignores l1_ratio
            options |= {"penalty": "l1", "l1_ratio": None}
        return linear_model.LogisticRegression(C=strength, **options).fit(*part(indices))

    one_half, other_half = splits.hold_out(rows.examples, 0.5, seed, "DFR")
    if not other_half:
        raise UserError(f"{len(one_half)} rows are too few for DFR to choose its C: raise --fraction")
    best = max(_STRENGTHS, key=lambda strength: regress(strength, one_half).score(*part(other_half)))
    regression = regress(best, one_half + other_half)

    # Fold the standardisation into the layer: w · (x − mean) / std + b = (w / std) · x + (b − (w / std) · mean)
    weight = torch.from_numpy(regression.coef_[:, : len(std)]) / std
    bias = torch.from_numpy(regression.intercept_) - weight @ mean.double()
    if head.out_features == 2:  # scikit-learn gives one row, for class 1 against class 0
        weight, bias = torch.cat([torch.zeros_like(weight), weight]), torch.cat([torch.zeros_like(bias), bias])
    head.load_state_dict({"weight": weight.float(), "bias": bias.float()})
    return best
