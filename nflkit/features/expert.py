"""A classifier that sees only some features of a row: the weak half of a product of experts."""

from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.data import Example
from nflkit.features.features import Feature, overlap


def inputs_of(features: Sequence[Feature], examples: Sequence[Example]) -> Tensor:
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


def expert_logits(inputs: Tensor, labels: Tensor, fitted: slice | Tensor, classes: int) -> Tensor:
    """[N, C]: a logistic regression's logits for all rows, less each label's log prior. It learns from `fitted`.

    Added to a classifier's logits, they explain the features' tie to the label, so the classifier gains nothing by
    learning it. The prior is left for the classifier to learn.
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


def cross_validated(features: Sequence[Feature], examples: Sequence[Example], classes: int) -> list[int]:
    """Each row's label by these features alone, from an expert that learnt from the other half of the rows."""
    inputs, labels = inputs_of(features, examples), torch.tensor([example.label for example in examples])
    is_even = torch.zeros(len(labels), dtype=torch.bool)
    is_even[labels.argsort(stable=True)[::2]] = True
    halves = [expert_logits(inputs, labels, half, classes).argmax(1) for half in (is_even, ~is_even)]
    return torch.where(is_even, halves[1], halves[0]).tolist()
