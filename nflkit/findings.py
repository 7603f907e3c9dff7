"""The audit's results as `audit.py --json` has them. The terminal's table and the HTML page are made from these."""

from collections.abc import Sequence
from typing import Any

from nflkit.classifiers import Audited
from nflkit.data import Example
from nflkit.labels import find_label
from nflkit.reliance import Reliance
from nflkit.shortcuts import Suspect

_EXAMPLES = 3
_RELIES = 0.5  # in log-odds; a change of this size turns 50% into 62%
_LEANS = 0.1  # how much more frequent a label is among a feature's rows than in all rows, if the rows back it


def row_number(examples: Sequence[Example], position: int) -> int:
    """The row's number in its file."""
    return getattr(examples[position], "number", position + 1)


def of_data(suspect: Suspect, examples: Sequence[Example], labels: Sequence[str]) -> dict[str, Any]:
    typical = [row for row in suspect.rows.tolist() if examples[row].label == suspect.label][:_EXAMPLES]
    return {
        "word": suspect.word,
        "score": suspect.score,
        "label": labels[suspect.label],
        "count": len(suspect.rows),
        "share": suspect.share,
        "kind": suspect.kind,
        "verdict": suspect.verdict,
        "reasons": suspect.reasons,
        "examples": [{"row": row_number(examples, row), "text": examples[row].text} for row in typical],
    }


def match_labels(classifier: Audited, examples: Sequence[Example], labels: Sequence[str]) -> list[int | None]:
    """For each of the classifier's labels, the data's of that name, if any. If no name fits, the one it is most for."""
    named = [find_label(name, labels) for name in classifier.labels]
    if any(number is not None for number in named):
        return named
    some = examples[:: max(1, len(examples) // 200)]
    probabilities = classifier.probabilities([example.text[:300] for example in some])
    present = sorted({example.label for example in some})
    means = [probabilities[[example.label == label for example in some]].mean(0).tolist() for label in present]
    return [present[column.index(max(column))] for column in zip(*means, strict=True)]


def of_model(
    found: Reliance, classifier: Audited, label: int | None, examples: Sequence[Example], labels: Sequence[str]
) -> dict[str, Any]:
    """`label` is the data's for the label that the feature pushes the classifier towards, if the data have one."""
    suspect = found.suspect
    share = sum(examples[row].label == label for row in suspect.rows.tolist()) / len(suspect.rows)
    overall = sum(example.label == label for example in examples) / len(examples)
    change = f"swapping it for {', '.join(found.neighbors)}" if found.neighbors else "removing it"
    verdict, reasons = suspect.verdict, [f"The model relies on it: {change} moves it."]
    if found.reliance < _RELIES:
        reasons = [f"The model hardly relies on it: {change} can leave it unmoved.", *suspect.reasons]
    elif label is None:
        verdict, reasons = "unsure", [*reasons, "No row here has that label, so these rows cannot judge it."]
    elif share < overall + min(_LEANS, 2 * _LEANS * (1 - overall)):  # a label of 95% cannot gain 10 points
        verdict = "shortcut" if len(suspect.rows) >= 30 else "unsure"
        reasons += ["Yet these rows do not tie it to that label."]
    else:
        reasons += suspect.reasons
    flipped = [
        {"row": row_number(examples, flip.row), "text": flip.text, "swapped": flip.swapped}
        | {"before": classifier.labels[flip.before], "after": classifier.labels[flip.after]}
        for flip in found.flipped[:_EXAMPLES]
    ]
    judged = suspect._replace(label=suspect.label if label is None else label, verdict=verdict, reasons=reasons)
    return of_data(judged, examples, labels) | {
        "label": classifier.labels[found.label] if label is None else labels[label],
        "share": share,
        "reliance": found.reliance,
        "effect": found.effect,
        "flips": found.flips,
        "neighbors": found.neighbors,
        "flipped": flipped,
    }
