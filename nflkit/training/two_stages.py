"""JTT and AFR, two baselines that are told no feature. They favour the rows that a first model finds hard.

Both were published with settings that were chosen on validation rows with groups. Here no run sees a group.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nflkit.data import Rows
from nflkit.errors import UserError
from nflkit.features.expert import minimise
from nflkit.metrics import recall_interval
from nflkit.nfl import Classifier, parameter_penalty
from nflkit.runs.json_files import STATE_FILE
from nflkit.tables import splits
from nflkit.terminal import log
from nflkit.training.progress import Saving

Fit = Callable[..., dict[str, Any]]  # train.py's `fit`


def fit_twice(fit: Fit, model: Classifier, rows: Rows, validation_rows: Rows, saving: Saving) -> dict[str, Any]:
    return (jtt if saving.settings.method == "jtt" else afr)(fit, model, rows, validation_rows, saving)


def jtt(fit: Fit, model: Classifier, rows: Rows, validation_rows: Rows, saving: Saving) -> dict[str, Any]:
    """Just Train Twice (Liu et al. 2021): train briefly, and then afresh with the first model's errors repeated."""
    folder, settings, runtime = saving.folder, saving.settings, saving.folder.runtime
    if "first_errors" not in folder.record:  # a run that was stopped in its second stage has saved them
        first = copy.deepcopy(model)
        fit(first, rows, Rows.of([], []), replace(settings, epochs=settings.first_epochs), runtime, saving)
        predictions = runtime.map_texts(first.eval(), rows.tokens, "finding errors").argmax(1)
        del first
        if recall_interval(rows.labels.tolist(), predictions.tolist())[0] <= 1 / len(rows.labels.unique()):
            log.warning("JTT's first model is no better than chance, so its errors say nothing: raise --first-epochs")
        folder.record["first_errors"] = (predictions != rows.labels).nonzero()[:, 0].tolist()
        runtime.processes.on_first(lambda: (folder.path / STATE_FILE).unlink())  # the second stage starts afresh
    errors = folder.record["first_errors"]
    log.info(f"the first model got {len(errors):,} training rows wrong, and each now counts {settings.upweight} times")
    rows = rows._replace(by_epoch=[[*range(len(rows.tokens)), *errors * (settings.upweight - 1)]] * settings.epochs)
    return fit(model, rows, validation_rows, settings, runtime, saving) | {"jtt_errors": len(errors)}


def afr(fit: Fit, model: Classifier, rows: Rows, validation_rows: Rows, saving: Saving) -> dict[str, Any]:
    """Automatic Feature Reweighting (Qiu et al. 2023): train on 80% of the rows; refit the last layer on the rest."""
    settings, runtime = saving.settings, saving.folder.runtime
    first, rest = splits.hold_out(rows.examples, 0.2, settings.seed, "AFR")
    if not rest:
        raise UserError("too few different texts are left for AFR's second stage: give more rows")
    details = fit(model, rows._replace(by_epoch=[first] * settings.epochs), validation_rows, settings, runtime, saving)

    last_layer, labels = model.head.out_proj.cpu(), rows.labels[rest]
    model.head.out_proj = nn.Identity()  # without its last layer, the model gives that layer's inputs
    features = runtime.map_texts(model.eval(), [rows.tokens[i] for i in rest], "encoding")
    before = (last_layer(features).argmax(1) == labels).float().mean()
    refit(last_layer, features, labels, settings.gamma, settings.lam)
    if (after := (last_layer(features).argmax(1) == labels).float().mean()) < before - 0.2:
        log.warning(f"AFR lowered its own rows' accuracy from {before:.0%} to {after:.0%}: lower --gamma")
    model.head.out_proj = runtime.place(last_layer)
    return details


def refit(layer: nn.Linear, features: Tensor, labels: Tensor, gamma: float, lam: float) -> None:
    """Minimise AFR's loss for the features [N, D]."""
    with torch.no_grad():
        # μ_i ∝ exp(−γ · p_i) / (the rows of i's label), where p_i is the first model's probability of the true label
        p = layer(features).softmax(1)[range(len(labels)), labels]
        weights = (-gamma * p - labels.bincount()[labels].log()).softmax(0)
    initial = [parameter.detach().clone() for parameter in layer.parameters()]

    def loss() -> Tensor:
        # Σ_i μ_i · cross-entropy_i  +  λ · ‖φ − φ₀‖², where φ is the last layer
        drift = parameter_penalty(list(layer.parameters()), initial)
        return weights @ F.cross_entropy(layer(features), labels, reduction="none") + lam * drift

    minimise(loss, layer.parameters(), steps=500)
