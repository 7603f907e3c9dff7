"""--debias: what to cancel, and how. It is not in the paper. Either way, the trained model needs no preprocessing.

expert   A product of experts (Clark et al. 2019), for a feature that leaves many rows of each label without it.
edit     Moving the feature to random rows. If it covers a label, the expert would leave nothing to learn there.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import torch
from torch import Tensor

from nflkit.data import Example
from nflkit.errors import UserError
from nflkit.models.checkpoint import Pretrained
from nflkit.models.embeddings import embeddings_of
from nflkit.shortcuts import data_audit, editing
from nflkit.shortcuts.expert import fit_expert, gives_every_label_away
from nflkit.shortcuts.features import Feature, parse_feature
from nflkit.training import first_release
from nflkit.training.job import Job

Plan = dict[Feature, str]  # how each feature is cancelled: "expert" or "edit"
_COVERS = 0.8  # the share of a label's rows from which the texts are edited
_log = logging.getLogger("nfl")


def plan_for(job: Job, examples: Sequence[Example]) -> Plan:
    """A stopped run keeps the plan that it saved, whatever a later audit would say."""
    if not job.settings.debias:
        return {}
    ways = job.saved.get("cancelled")
    if ways is None:
        ways = job.runtime.processes.on_first(lambda: _choose(job, examples))
    names = {"expert": "by a product of experts", "edit": "by moving it to random rows"}
    parts = ", ".join(f"{spelling} ({names[way]})" for spelling, way in ways.items())
    _log.info(f"cancelling: {parts}" if ways else "the audit judges nothing a shortcut, so nothing is cancelled")
    return dict(zip(first_release.features_of(job.settings, ways), ways.values(), strict=True))


def _choose(job: Job, examples: Sequence[Example]) -> dict[str, str]:
    if job.settings.release == 1:
        return first_release.plan(job.settings, examples, job.base)
    auto, labels = job.settings.debias == ("auto",), job.labels
    features = [parse_feature(s) for s in (_shortcuts(examples, labels, job.base) if auto else job.settings.debias)]
    held = {feature.spelling: feature.holds(examples) for feature in features}
    for spelling, rows in held.items():
        if not any(rows):
            raise UserError(f"--debias: {spelling!r} never occurs in the training rows: choose a feature that does")
    plan = dict.fromkeys(held, "expert")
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
    found = data_audit.audit(examples, labels, embeddings_of(base))
    if not found.score_fits:
        _log.info(f"the audit abstains: {data_audit.why_it_abstains(found)}")
    return [suspect.word for suspect in found.suspects if suspect.verdict == "shortcut"]


def _covers_a_label(held: Sequence[Sequence[bool]], examples: Sequence[Example]) -> bool:
    labels = [example.label for example in examples]
    covered, total = Counter(compress(labels, map(any, zip(*held, strict=True)))), Counter(labels)
    return any(rows >= _COVERS * total[label] for label, rows in covered.items())


def cancel(
    plan: Plan, examples: Sequence[Example], fitted: int, classes: int, seed: int
) -> tuple[list[Example], Tensor]:
    """The examples as training should see them, and their offsets [N, C]. The expert learns from the first `fitted`."""
    examples = list(examples)
    for feature in (feature for feature, way in plan.items() if way == "edit"):
        texts = editing.deal_anew(feature, examples, seed)
        examples = [replace(example, text=text) for example, text in zip(examples, texts, strict=True)]
    features = [feature for feature, way in plan.items() if way == "expert"]
    if not features:
        return examples, torch.zeros(1, classes).expand(len(examples), -1)
    return examples, fit_expert(features, examples, fitted, classes)[0]  # the classifier still learns the class prior
