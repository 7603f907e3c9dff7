"""A control for the part of Jigsaw, whose training rows are short while most test rows with `people` are long.

A model may fail on those test rows for their length and not for the word. Rows of the same lengths that lack the
word tell the two apart.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import paper
from cells import markdown, spread
from nflkit import data
from nflkit.tables.datasets import FileFormat, load_examples
from nflkit.training.evaluation import evaluate
from study import Study, identify

_WORD, _HARMLESS = "people", 0


def matched_rows(examples: Sequence[data.Example]) -> list[data.Example]:
    """For each harmless row with the word, a harmless row without it that has about as many words."""
    harmless = [example for example in examples if example.label == _HARMLESS]
    rows = list(zip(harmless, data.holds(_WORD, harmless), strict=True))
    lengths = [len(example.text.split()) for example, held in rows if held]
    unused = {example: len(example.text.split()) for example, held in rows if not held}
    matched = []
    for length in lengths[: len(unused)]:
        matched.append(min(unused, key=lambda example: abs(unused[example] - length)))
        del unused[matched[-1]]
    return matched


def lengths(study: Study) -> str:
    """Accuracy on Jigsaw's harmless test rows with `people`, and on equally long ones without it"""
    source = study.file("jigsaw_test.csv")
    control = matched_rows(load_examples(source, FileFormat(), 0).train)

    def measure(name: str, given: dict[str, Any]) -> dict[str, float]:
        return {"accuracy": evaluate(study.train(name, given), control, study.runtime).metrics["accuracy"]}

    rows = [["system", "with the word", "without it", "the word's cost"]]
    for system in study.among(("recipe", "finetune", "nfl-cp", "nfl-pt")):
        with_word, without = [], []
        for seed in study.seeds:
            name, given = study.plan("jigsaw", system, seed)
            with_word.append(study.figures(name, given)["groups"][_HARMLESS]["accuracy"])
            inputs = study.inputs_of(name, given) | {"judged on": f"matched rows of {identify(source)}"}
            without.append(study.ledger.remember(name, inputs, partial(measure, name, given))["accuracy"])
        costs = [other - own for own, other in zip(with_word, without, strict=True)]
        rows.append([paper.SYSTEMS[system][0], spread(with_word), spread(without), spread(costs)])
    return markdown(rows)
