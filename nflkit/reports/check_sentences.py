"""What was debiased, and whether that worked."""

from collections.abc import Mapping

from nflkit.features.features import Feature
from nflkit.judging.checks import Evidence, Sign
from nflkit.recipe import DebiasMethod
from nflkit.reports.words import counted
from nflkit.storage.metrics import Check

_METHODS = {
    "edit": "moving it to random rows",
    "expert": "a product of experts",
    "subsample": "subsampling its groups",
    "reweight": "reweighting its groups",
    "dro": "group DRO",
}


def debiasing(plan: Mapping[str, DebiasMethod]) -> str:
    if not plan:
        return "the audit finds no shortcut, so nothing is debiased"
    return "debiasing: " + ", ".join(f"{spelling} (by {_METHODS[method]})" for spelling, method in plan.items())


def checks(signs: Mapping[Feature, Sign], plan: Mapping[str, DebiasMethod]) -> list[Check]:
    return [
        Check(feature.spelling, sign.outcome, _reason(feature, sign), _advice(feature, sign, plan[feature.spelling]))
        for feature, sign in signs.items()
    ]


def _reason(feature: Feature, sign: Sign) -> str:
    if sign.evidence is Evidence.COST:
        recall = f"the recall of the {counted(sign.rows, f'{sign.label} test row')}"
        return f"With it {sign.part}, {recall} falls by {100 * max(0.0, sign.size):.1f} points."
    if sign.evidence is Evidence.GAP:
        where = (
            "with it"
            if sign.part == feature.spelling
            else f"where it is {sign.part.removeprefix(f'{feature.spelling}=')}"
        )
        return (
            f"Of the {sign.label} rows, {sign.recalls[0]:.0%} are right {where}, and {sign.recalls[1]:.0%} elsewhere."
        )
    if sign.evidence is Evidence.LOW_RECALL:
        return f"Only {sign.recalls[0]:.0%} of the {sign.label} test rows are right at all."
    return f"One test group has only {counted(sign.rows, 'row')}."


def _advice(feature: Feature, sign: Sign, method: DebiasMethod) -> str:
    if sign.outcome == "unknown":
        return "Judge the run on more counterexamples, with predict.py --evaluate."
    if sign.outcome == "worked":
        return ""
    other = "try --debias-by edit" if method == "expert" and feature.is_in_text else "add counterexamples"
    return f"If the feature is a part of what the label means, train without debiasing it. Otherwise {other}."
