"""A classifier that sees only which features a row holds: the weak half of a product of experts."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit.data import Example
from nflkit.shortcuts.features import Feature


def fit_expert(
    features: Sequence[Feature], examples: Sequence[Example], fitted: int, classes: int
) -> tuple[Tensor, Tensor]:
    """A logistic regression that sees only these features: its logits [N, C] without its bias, and the bias.

    Added to the classifier's logits, they already explain the features' tie to the label. So the classifier gains
    nothing by learning it.
    """
    features = [part for feature in features for part in feature.by_value(examples)]
    present = torch.tensor([feature.holds(examples) for feature in features]).T.float()  # [N, features]
    labels = torch.tensor([example.label for example in examples[:fitted]])
    weight, bias = torch.zeros(len(features), classes, requires_grad=True), torch.zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        # A feature that separates the labels would have no finite weight without the L2 term.
        value = F.cross_entropy(present[:fitted] @ weight + bias, labels, reduction="sum")
        value = value + 0.5 * weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return present @ weight.detach(), bias.detach()


def gives_every_label_away(
    features: Sequence[Feature], examples: Sequence[Example], classes: int, recall: float = 0.9
) -> bool:
    offsets, bias = fit_expert(features, examples, len(examples), classes)
    labels = torch.tensor([example.label for example in examples])
    correct = (offsets + bias).argmax(1) == labels
    return all(correct[labels == label].float().mean() >= recall for label in labels.unique())
