"""--debias: what to cancel, and how. It is not in the paper. Either way, the trained model needs no preprocessing.

expert   A product of experts (Clark et al. 2019), for a feature that leaves many rows of each label without it.
edit     Moving the feature to random rows. If it covers a label, the expert would leave nothing to learn there.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import compress

import torch
import torch.nn.functional as F
from torch import Tensor

from nflkit import editing, first_release, shortcuts
from nflkit.checkpoint import Pretrained
from nflkit.data import Example
from nflkit.embeddings import embeddings_of
from nflkit.errors import UserError
from nflkit.features import Feature, changed, parse_feature, parse_for_release
from nflkit.settings import Settings
from nflkit.word_counts import count_words

Plan = dict[str, str]  # {a feature's spelling: "expert" or "edit"}
_COVERS = 0.8  # the share of a label's rows from which the texts are edited
_log = logging.getLogger("nfl")


def make_plan(settings: Settings, examples: Sequence[Example], labels: Sequence[str], base: Pretrained) -> Plan:
    if not settings.debias:
        return {}
    auto, spellings = settings.debias == ("auto",), list(settings.debias)
    if auto and settings.release == 1:
        spellings = first_release.words_to_cancel(count_words(examples), embeddings_of(base))
    elif auto:
        spellings = _shortcuts(examples, labels, base)
    features = [parse_for_release(spelling, settings.release) for spelling in spellings]
    held = {feature.spelling: feature.holds(examples) for feature in features}
    for spelling, rows in held.items():
        if not any(rows):
            raise UserError(f"--debias: {spelling!r} never occurs in the training rows: choose a feature that does")
    plan = dict.fromkeys(held, "expert")
    if settings.release == 1:
        return plan

    in_text = [feature.spelling for feature in features if feature.pattern]
    plan |= {spelling: "edit" for spelling in in_text if _covers_a_label([held[spelling]], examples)}
    if _covers_a_label([held[spelling] for spelling in in_text if plan[spelling] == "expert"], examples):
        plan |= dict.fromkeys(in_text, "edit")
    outside = [feature for feature in features if not feature.pattern]
    if outside and gives_every_label_away(outside, examples, len(labels)):
        problem = (
            f"{' with '.join(f.spelling for f in outside)} gives nearly every label away, and cannot be edited out"
        )
        if not auto:
            raise UserError(f"--debias: {problem}, so nothing would be left to learn: add rows that break the tie")
        _log.warning(f"{problem}, so it is not cancelled: add rows that break the tie")
        return {spelling: plan[spelling] for spelling in in_text}
    return plan


def _shortcuts(examples: Sequence[Example], labels: Sequence[str], base: Pretrained) -> list[str]:
    found = shortcuts.audit(examples, labels, embeddings_of(base))
    if not found.score_fits:
        _log.info(f"the audit abstains: {shortcuts.why_it_abstains(found)}")
    return [suspect.word for suspect in found.suspects if suspect.verdict == "shortcut"]


def _covers_a_label(held: Sequence[Sequence[bool]], examples: Sequence[Example]) -> bool:
    labels = [example.label for example in examples]
    covered, total = Counter(compress(labels, map(any, zip(*held, strict=True)))), Counter(labels)
    return any(rows >= _COVERS * total[label] for label, rows in covered.items())


def gives_every_label_away(features: Sequence[Feature], examples: Sequence[Example], classes: int) -> bool:
    offsets, bias = _expert(features, examples, len(examples), classes)
    labels = torch.tensor([example.label for example in examples])
    correct = (offsets + bias).argmax(1) == labels
    return all(correct[labels == label].float().mean() >= 0.9 for label in labels.unique())


def describe(plan: Plan) -> str:
    ways = {"expert": "by a product of experts", "edit": "by moving it to random rows"}
    parts = [f"{spelling} ({ways[how]})" for spelling, how in plan.items()]
    return f"cancelling: {', '.join(parts)}" if plan else "the audit judges nothing a shortcut, so nothing is cancelled"


def cancel(
    plan: Plan, examples: Sequence[Example], fitted: int, classes: int, settings: Settings
) -> tuple[list[Example], Tensor]:
    """The examples as training should see them, and their offsets [N, C]. The expert learns from the first `fitted`."""
    examples = list(examples)
    for spelling in (spelling for spelling, how in plan.items() if how == "edit"):
        texts = editing.deal_anew(parse_feature(spelling), examples, settings.seed)
        examples = [changed(example, text=text) for example, text in zip(examples, texts, strict=True)]
    features = [parse_for_release(spelling, settings.release) for spelling, how in plan.items() if how == "expert"]
    if not features:
        return examples, torch.zeros(1, classes).expand(len(examples), -1)
    return examples, _expert(features, examples, fitted, classes)[0]  # the classifier must still learn the class prior


def _expert(
    features: Sequence[Feature], examples: Sequence[Example], fitted: int, classes: int
) -> tuple[Tensor, Tensor]:
    """A logistic regression that sees only these features: its logits [N, C] without its bias, and the bias.

    Added to the classifier's logits, they already explain the features' tie to the label. So the classifier gains
    nothing by learning it.
    """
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
