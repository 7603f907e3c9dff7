"""JTT and AFR, two baselines that are told no feature. They favour the rows that a first model finds hard.

Both were published with settings that were chosen on validation rows with groups. Here no run sees a group.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nflkit import data
from nflkit.nfl import Classifier
from nflkit.runs.json_files import STATE_FILE
from nflkit.training.job import Job
from nflkit.training.preparation import Prepared

Learnt = tuple[Classifier, dict[str, Any]]  # a model, and its part of metrics.json
Learn = Callable[[Job, Prepared], Learnt]  # train.py's `learn`, which fine-tunes a new model
_log = logging.getLogger("nfl")


def jtt(job: Job, prepared: Prepared, learn: Learn) -> Learnt:
    """Just Train Twice (Liu et al. 2021): train briefly, and then afresh with the first model's errors repeated."""
    settings, rows = prepared.settings, prepared.train_rows
    errors = job.saved.get("first_errors")  # a run that was stopped in its second stage has saved them
    if errors is None:
        brief = replace(settings, epochs=settings.first_epochs)
        first, _ = learn(job, prepared._replace(settings=brief, validation_rows=data.Rows.of([], [])))
        predictions = job.runtime.map_texts(first.eval(), rows.tokens, "finding errors").argmax(1)
        errors = (predictions != rows.labels).nonzero()[:, 0].tolist()
        del first
        job.runtime.processes.on_first(lambda: (job.folder / STATE_FILE).unlink())  # the second stage starts afresh
    _log.info(f"the first model got {len(errors):,} training rows wrong, and each now counts {settings.upweight} times")
    repeated = [*range(len(rows.tokens)), *errors * (settings.upweight - 1)]
    rows = rows._replace(by_epoch=[repeated] * settings.epochs)
    model, details = learn(job, prepared._replace(train_rows=rows, record=prepared.record | {"first_errors": errors}))
    return model, details | {"jtt_errors": len(errors)}


def afr(job: Job, prepared: Prepared, learn: Learn) -> Learnt:
    """Automatic Feature Reweighting (Qiu et al. 2023): train on 80% of the rows; refit the last layer on the rest."""
    settings, rows = prepared.settings, prepared.train_rows
    first, rest = data.split_indices(rows.labels.tolist(), 0.2, settings.seed, "AFR")
    model, details = learn(job, prepared._replace(train_rows=rows._replace(by_epoch=[first] * settings.epochs)))

    last_layer = model.head.out_proj.cpu()
    model.head.out_proj = nn.Identity()  # without its last layer, the model gives that layer's inputs
    features = job.runtime.map_texts(model.eval(), [rows.tokens[i] for i in rest], "encoding")
    labels = rows.labels[rest]
    before = (last_layer(features).argmax(1) == labels).float().mean()
    refit(last_layer, features, labels, settings.gamma, settings.lam)
    if (after := (last_layer(features).argmax(1) == labels).float().mean()) < before - 0.2:
        _log.warning(f"AFR lowered its own rows' accuracy from {before:.0%} to {after:.0%}: lower --gamma")
    model.head.out_proj = last_layer
    return job.runtime.place(model), details


def refit(layer: nn.Linear, features: Tensor, labels: Tensor, gamma: float, lam: float) -> None:
    """Minimise AFR's loss for the features [N, D]. It is convex, so L-BFGS needs no learning rate."""
    with torch.no_grad():
        # μ_i ∝ exp(−γ · p_i) / (the rows of i's label), where p_i is the first model's probability of the true label
        p = layer(features).softmax(1)[range(len(labels)), labels]
        weights = (-gamma * p - labels.bincount()[labels].log()).softmax(0)
    initial = [parameter.detach().clone() for parameter in layer.parameters()]
    optimizer = torch.optim.LBFGS(layer.parameters(), max_iter=500, line_search_fn="strong_wolfe")

    def loss_with_gradient() -> Tensor:
        optimizer.zero_grad()
        # Σ_i μ_i · cross-entropy_i  +  λ · ‖φ − φ₀‖², where φ is the last layer
        loss = weights @ F.cross_entropy(layer(features), labels, reduction="none")
        for now, then in zip(layer.parameters(), initial, strict=True):
            loss = loss + lam * (now - then).square().sum()
        loss.backward()
        return loss

    optimizer.step(loss_with_gradient)
