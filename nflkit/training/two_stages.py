"""JTT and AFR, two baselines that are told no feature. They favour the rows that a first model finds hard.

Both were published with settings that were chosen on validation rows with groups. Here no run sees a group.
"""

import copy
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nflkit.errors import UserError
from nflkit.features.expert import minimise
from nflkit.intervals import mean_recall_interval, recalls
from nflkit.models.checkpoint import Pretrained
from nflkit.nfl import Classifier, parameter_penalty
from nflkit.rows import splits
from nflkit.terminal import log
from nflkit.thresholds import AFR_COST
from nflkit.train import Progress
from nflkit.training import resumable
from nflkit.training.rows import Rows
from nflkit.training.run_folder import RunFolder

_AFR_SHARE = 0.2


def jtt(model: Classifier, rows: Rows, validation: Rows, folder: RunFolder, base: Pretrained) -> Progress:
    """Just Train Twice (Liu et al. 2021): train briefly, and then afresh with the first model's errors repeated."""
    hyper = folder.recipe.hyper
    weighting = folder.recipe.weighting
    if folder.record.first_errors is None:  # a run that was stopped in its second training has saved them
        first = copy.deepcopy(model)
        resumable.fit(first, rows, rows.only([]), replace(hyper, epochs=weighting.first_epochs), folder, base)
        predictions = folder.runtime.map_texts(first.eval(), rows.tokens, "finding errors").argmax(1)
        del first
        by_label = recalls(rows.labels.tolist(), predictions.tolist())
        if mean_recall_interval(by_label.values())[0] <= 1 / len(by_label):
            log.warning("JTT's first model is no better than chance, so its errors say nothing: raise --first-epochs")
        folder.record.first_errors = (predictions != rows.labels).nonzero()[:, 0].tolist()
        folder.forget_state()
    errors = folder.record.first_errors
    log.info(f"the first model got {len(errors):,} training rows wrong, and each now counts {weighting.upweight} times")
    each_epoch = [*range(len(rows.tokens)), *errors * (weighting.upweight - 1)]
    return resumable.fit(model, replace(rows, by_epoch=[each_epoch] * hyper.epochs), validation, hyper, folder, base)


def afr(model: Classifier, rows: Rows, validation: Rows, folder: RunFolder, base: Pretrained) -> Progress:
    """Automatic Feature Reweighting (Qiu et al. 2023): train on 80% of the rows; refit the last layer on the rest."""
    hyper = folder.recipe.hyper
    first, rest = splits.draw(rows.examples, _AFR_SHARE, hyper.seed, "AFR", folder.recipe.splitting.format_4_split)
    if not rest:
        raise UserError("too few different texts are left to refit AFR's last layer: give more rows")
    progress = resumable.fit(model, replace(rows, by_epoch=[first] * hyper.epochs), validation, hyper, folder, base)

    held_out = rows.only(rest)
    last_layer = model.head.get_submodule("out_proj").cpu()
    model.head.out_proj = nn.Identity()  # without its last layer, the model gives that layer's inputs
    features = folder.runtime.map_texts(model.eval(), held_out.tokens, "encoding")
    before = (last_layer(features).argmax(1) == held_out.labels).float().mean()
    refit(last_layer, features, held_out.labels, folder.recipe.weighting.gamma, hyper.lam)
    after = (last_layer(features).argmax(1) == held_out.labels).float().mean()
    if after < before - AFR_COST:
        log.warning(f"AFR lowered its own rows' accuracy from {before:.0%} to {after:.0%}: lower --gamma")
    model.head.out_proj = folder.runtime.place(last_layer)
    return progress


def refit(layer: nn.Module, features: Tensor, labels: Tensor, gamma: float, lam: float) -> None:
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
