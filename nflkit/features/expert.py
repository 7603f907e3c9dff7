"""A classifier that sees only some features of a row: the weak half of a product of experts."""

from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.features.features import Feature, overlap
from nflkit.rows import splits
from nflkit.rows.row import Row


def inputs_of(features: Sequence[Feature], examples: Sequence[Row]) -> Tensor:
    """[N, F]: what the expert sees of each row."""
    columns = []
    for feature in features:
        if feature.side and feature.has_values:
            columns.append(feature.side.logits(examples).log_softmax(1))
            continue
        columns.append(torch.tensor(list(feature.parts(examples).values())).T.float())
        if feature.kind == "pair" and feature.has_values:
            columns.append(torch.tensor([[10 * overlap(example)] for example in examples]))  # so the L2 term spares it
    return torch.cat(columns, dim=1)


def minimise(loss: Callable[[], Tensor], parameters: Iterable[Tensor], steps: int) -> None:
    """For a convex loss, L-BFGS needs no learning rate."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=steps, line_search_fn="strong_wolfe")

    def loss_with_gradient() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    with torch.enable_grad():
        optimizer.step(loss_with_gradient)


def expert_logits(inputs: Tensor, labels: Tensor, fitted: slice | list[int], classes: int) -> Tensor:
    """[N, C]: a logistic regression's logits for all rows, less each label's log prior. It learns from `fitted`.

    Added to a classifier's logits, they explain the features' correlation with the label, so the classifier gains
    nothing by learning it. The prior is left for the classifier to learn.
    """
    weight, bias = torch.zeros(inputs.shape[1], classes, requires_grad=True), torch.zeros(classes, requires_grad=True)
    seen, truth = inputs[fitted], labels[fitted]
    # A feature that separates the labels would have no finite weight without the L2 term.
    minimise(
        lambda: F.cross_entropy(seen @ weight + bias, truth, reduction="sum") + weight.square().sum() / 2,
        [weight, bias],
        200,
    )
    return (inputs @ weight + bias).detach() - (truth.bincount(minlength=classes).clamp(min=1) / len(truth)).log()


def cross_validated(features: Sequence[Feature], examples: Sequence[Row], classes: int) -> list[int]:
    """Each row's label by these features alone, from an expert that learnt from the other half of the rows."""
    inputs = inputs_of(features, examples)
    labels = torch.tensor([example.label for example in examples])
    predictions = torch.zeros_like(labels)
    for learnt, held_out in splits.folds(examples, 2, seed=0):
        if learnt:
            predictions[held_out] = expert_logits(inputs, labels, learnt, classes)[held_out].argmax(1)
    return predictions.tolist()
