"""--debias: what to cancel, and how. It is not in the paper. In every way, the trained model needs no preprocessing.

expert      A product of experts (Clark et al. 2019), for a feature that leaves many rows of each label without it.
edit        Moving the feature to random rows. If it covers a label, the expert would leave little to learn there.
subsample   For a theme or a whole column: see balancing.py, which also has reweight and dro.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from nflkit import data
from nflkit.data import Example
from nflkit.errors import UserError
from nflkit.models.embeddings import embeddings_of
from nflkit.shortcuts import data_audit, editing
from nflkit.shortcuts.expert import fit_expert, gives_every_label_away
from nflkit.shortcuts.features import Feature, parse_feature
from nflkit.tables.datasets import DEFAULT_PLANTS
from nflkit.training import first_release
from nflkit.training.balancing import BY_GROUPS, Cells, Group, groups_of
from nflkit.training.job import Job

_COVERS = 0.6  # the share of a label's rows from which the texts are edited
_SMALLEST_SAMPLE = 30
_DESCRIBED = {
    "expert": "by a product of experts",
    "edit": "by moving it to random rows",
    "subsample": "by subsampling its groups",
    "reweight": "by reweighting its groups",
    "dro": "by group DRO",
}
_log = logging.getLogger("nfl")


class Plan(NamedTuple):
    ways: dict[Feature, str]  # how each feature is cancelled
    groups: list[Group]  # of each example; empty unless a feature is cancelled by groups

    def features(self, *ways: str) -> list[Feature]:
        return [feature for feature, way in self.ways.items() if way in ways]


def plan_for(job: Job, examples: Sequence[Example]) -> Plan:
    if not job.settings.debias:
        return Plan({}, [])
    plan = job.runtime.processes.on_first(lambda: _saved(job, examples) or _choose(job, examples))
    parts = ", ".join(f"{feature.spelling} ({_DESCRIBED[way]})" for feature, way in plan.ways.items())
    _log.info(f"cancelling: {parts}" if parts else "the audit judges nothing a shortcut, so nothing is cancelled")
    return plan


def _saved(job: Job, examples: Sequence[Example]) -> Plan | None:
    """A stopped run keeps the plan that it saved, whatever a later audit would say."""
    ways = job.saved.get("cancelled")
    if ways is None and job.settings.release == 1:
        ways = first_release.plan(job.settings, examples, job.base)
    if ways is None:
        return None
    plan = Plan(dict(zip(first_release.features_of(job.settings, ways), ways.values(), strict=True)), [])
    return plan._replace(groups=groups_of(plan.features(*BY_GROUPS), examples, str(job.runtime.device)))


def _choose(job: Job, examples: Sequence[Example]) -> Plan:
    auto, asked = job.settings.debias == ("auto",), job.settings.debias_by
    features = _occurring(
        [parse_feature(s) for s in (_shortcuts(job, examples) if auto else job.settings.debias)], examples
    )
    if asked == "edit" and (outside := [feature for feature in features if not feature.is_in_text]):
        raise UserError(f"--debias-by edit: {outside[0].spelling} is not a part of the text: choose another way")
    if asked == "dro" and (job.runtime.cuda_graphs or job.runtime.processes.count > 1 or job.source):
        raise UserError("--debias-by dro does not work with --cuda-graphs, torchrun or --method dfr: use subsample")
    grouped = features if asked in BY_GROUPS else [] if asked else [f for f in features if f.makes_groups]
    ways = _expert_or_edit([feature for feature in features if feature not in grouped], examples, job)
    if not grouped:
        return Plan(ways, [])

    groups = groups_of(grouped, examples, str(job.runtime.device))
    cells = Cells(groups, [example.label for example in examples])
    has_every_label = cells.labels == {example.label for example in examples}
    if has_every_label and not cells.is_complete:
        _log.warning("some groups lack some labels, and no balancing can undo that part of the tie: add such rows")
        # A balanced sample would also have too few rows of those labels.
        are_columns = not any(feature.is_in_text for feature in grouped)
        if are_columns and not asked and not gives_every_label_away(grouped, examples, len(job.labels)):
            return Plan(_expert_or_edit(features, examples, job), [])
    if has_every_label and (asked or sum(cells.sizes) >= _SMALLEST_SAMPLE):
        way = "reweight" if job.source else asked or "subsample"  # DFR has no epochs to draw samples for
    elif not asked and all(feature.is_in_text for feature in grouped):
        _log.warning("too few rows break the tie to balance the groups, so their words are moved, which cancels less")
        return Plan(ways | dict.fromkeys(grouped, "edit"), [])
    elif has_every_label:
        way = "reweight"
    else:
        raise _nothing_to_learn(grouped)
    return Plan(ways | dict.fromkeys(grouped, way), groups)


def _occurring(features: Sequence[Feature], examples: Sequence[Example]) -> list[Feature]:
    found = [feature for feature in dict.fromkeys(features) if any(feature.holds(examples))]
    for feature in features:
        feature.by_value(examples)  # refuses a column with too many values
        if feature not in found:
            message = f"--debias: {feature.spelling!r} never occurs in the training rows"
            if not found:
                raise UserError(f"{message}: choose a feature that does")
            _log.warning(f"{message}, so only the others are cancelled")
    return found


def _expert_or_edit(features: Sequence[Feature], examples: Sequence[Example], job: Job) -> dict[Feature, str]:
    ways = dict.fromkeys(features, job.settings.debias_by or "expert")
    held = {feature: feature.holds(examples) for feature in features if feature.is_in_text}
    if not job.settings.debias_by:
        ways |= {feature: "edit" for feature, rows in held.items() if _covers_a_label([rows], examples)}
        if _covers_a_label([rows for feature, rows in held.items() if ways[feature] == "expert"], examples):
            ways |= dict.fromkeys(held, "edit")
    outside = [feature for feature in features if feature not in held]
    if outside and gives_every_label_away(outside, examples, len(job.labels), 0.99 if job.settings.debias_by else 0.9):
        if job.settings.debias != ("auto",):
            raise _nothing_to_learn(outside)
        _log.warning(f"{' with '.join(f.spelling for f in outside)} gives nearly every label away, so it stays")
        return {feature: ways[feature] for feature in held}
    return ways


def _nothing_to_learn(features: Sequence[Feature]) -> UserError:
    return UserError(
        f"--debias: {' with '.join(feature.spelling for feature in features)} gives the label away,"
        " so nothing would be left to learn: add rows that break the tie"
    )


def _shortcuts(job: Job, examples: Sequence[Example]) -> list[str]:
    """What the audit of the training rows judges a shortcut."""
    embeddings = embeddings_of(job.base)
    found = data_audit.audit(examples, job.labels, embeddings)
    shortcuts = [suspect for suspect in found.suspects if suspect.verdict == "shortcut"]
    if not found.score_fits and not shortcuts:
        _log.info(f"the audit abstains: {data_audit.why_it_abstains(found)}")
    if found.no_themes:
        _log.warning(data_audit.why_no_themes(found))
    if all(s.kind != "theme" for s in shortcuts) and (asked := data_audit.questions(found.suspects)):
        _log.warning(
            f"{' and '.join(s.word for s in asked[:4])} may be where a label's rows came from, or what the label means."
            " That is not cancelled: in the first case, name it with --debias"
        )
    if job.settings.test is None and job.settings.data not in DEFAULT_PLANTS:
        # The test rows decide nothing here. They are read only to explain what the user saw in audit.py.
        whole = data_audit.audit(
            data.plant(job.examples + job.test, job.plants, job.settings.seed), job.labels, embeddings
        )
        theirs = [suspect for suspect in whole.suspects if suspect.verdict == "shortcut"]
        for ours, others, verdicts in (
            (theirs, shortcuts, "a shortcut, but not"),
            (shortcuts, theirs, "no shortcut, but one"),
        ):
            known = {"theme" if s.kind == "theme" else s.word for s in others}
            if differing := [s.word for s in ours if ("theme" if s.kind == "theme" else s.word) not in known]:
                _log.warning(
                    f"on the whole file the audit judges {', '.join(differing)} {verdicts} on the training rows,"
                    " since the test rows were held out: to choose yourself, name the features with --debias"
                )
    return [suspect.word for suspect in shortcuts]


def _covers_a_label(held: Sequence[Sequence[bool]], examples: Sequence[Example]) -> bool:
    labels = [example.label for example in examples]
    covered, total = Counter(compress(labels, map(any, zip(*held, strict=True)))), Counter(labels)
    return any(rows >= _COVERS * total[label] for label, rows in covered.items())


def cancel(
    plan: Plan, examples: Sequence[Example], fitted: int, classes: int, seed: int
) -> tuple[list[Example], Tensor]:
    """The examples as training should see them, and their offsets [N, C]. The expert learns from the first `fitted`."""
    examples = list(examples)
    for feature in plan.features("edit"):
        texts = editing.deal_anew(feature, examples, seed)
        examples = [replace(example, text=text) for example, text in zip(examples, texts, strict=True)]
    features = plan.features("expert")
    if not features:
        return examples, torch.zeros(1, classes).expand(len(examples), -1)
    offsets, bias = fit_expert(features, examples, fitted, classes)  # the classifier still learns the class prior
    if any(feature.column is not None and feature.value is None for feature in features):
        # Every row has one of a column's values, so the bias is no prior: a label that one group lacks looks rare.
        counts = torch.tensor([example.label for example in examples[:fitted]]).bincount(minlength=classes)
        offsets = offsets + bias - (counts.clamp(min=1) / fitted).log()
    return examples, offsets
