"""Which method works on which kind of shortcut. Each cell is a call of compare.py. A docstring is its table's title."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import paper
import tuning
from cells import markdown, spread
from nflkit import data
from nflkit.settings import METHODS, as_flags
from nflkit.tables.datasets import FileFormat, load_examples
from shorten import write_rows
from study import Study


class Kind(NamedTuple):
    name: str
    files: tuple[str, str, str]  # in artefacts/: for training, for testing, and with the shortcut reversed or absent
    feature: str  # what a user who knows the shortcut would give --debias
    other_ways: tuple[str, ...]  # that can cancel it, beside the default


def _files(name: str) -> tuple[str, str, str]:
    return f"{name}_train", f"{name}_test", f"{name}_reversed"


_MARKS = "'Fwd:' '[chat]' 'Sent from my tablet' 'Hello team,' 'Kind regards'"
_KINDS = {
    "word": Kind("a planted word", ("", "", ""), "book movie", ("edit",)),
    "dateline": Kind("a dateline", _files("news"), r"'re:^[^()]{0,60}\(Reuters\) -'", ("expert",)),
    "source": Kind(
        "a source",
        ("departments90_column_train", "departments_test", "departments_reversed"),
        "column:department",
        ("reweight", "dro"),
    ),
    "marks": Kind("marks on topics", _files("tickets"), _MARKS, ("expert",)),
    "identities": Kind(
        "identity words",
        ("identities_train", "identities_test", "identities_templates"),
        "theme:gay,muslim,black",
        ("expert", "edit", "reweight", "dro"),
    ),
    "style": Kind("a style", _files("emotions_tone"), "column:style", ("subsample", "reweight", "dro")),
}
_HEADINGS = {"finetune": "fine-tuning", "nfl-cp": "NFL-CP", "nfl-pt": "NFL-PT", "jtt": "JTT", "afr": "AFR"}
_HEADINGS |= {"debias": "--debias auto", "named": "told the feature"}


def _planted(study: Study) -> dict[str, Any]:
    """Short Amazon reviews. The test rows are those that planting would keep, and the reversed ones all the others."""
    plants = [data.Plant(word, label) for word, label in paper.PLANTED["amazon"].items()]
    dataset = load_examples(study.file("amazon_short_test.csv"), FileFormat(), 0)
    kept = data.passes_filter(dataset.train, plants, 0)
    tests = [study.out / "answers" / f"word_{part}.csv" for part in ("test", "reversed")]
    for path, chosen in zip(tests, (kept, [not is_kept for is_kept in kept]), strict=True):
        write_rows(path, list(compress(dataset.train, chosen)), dataset.labels)
    specs = [f"{plant.word}={plant.label}" for plant in plants]
    return {"data": study.file("amazon_short_train.csv"), "test": [*map(str, tests)], "plant": specs}


def _cell(study: Study, kind: str, system: str, digits: int) -> str:
    if kind == "word":
        given = _planted(study)
    else:
        train, *tests = (study.file(f"artefacts/{name}.csv") for name in _KINDS[kind].files)
        given = {"data": train, "test": tests}
    scores = [one["macro_f1"] for one in study.compared(f"answers/{kind}", system, given)]
    return " / ".join(spread(score["by_seed"] if digits else [score["mean"]], digits=digits) for score in scores)


def _spelt(system: str, kind: str, tuned: bool) -> str:
    """A system as compare.py takes it."""
    method = system if system in METHODS else "finetune"
    flags = as_flags(tuning.SMALL_CHANGES[method][tuning.SMALL_CHOSEN[method]]) if tuned else []
    debias = {"debias": ["--debias auto"], "named": [f"--debias {_KINDS[kind].feature}"]}.get(system, [])
    return " ".join(map(str, [method, *flags, *debias]))


def _table(study: Study, systems: Sequence[str], tuned: bool, digits: int) -> str:
    chosen = study.among(systems)
    rows = [["shortcut", *(_HEADINGS[system] for system in chosen)]]
    for key, kind in _KINDS.items():
        rows.append([kind.name, *(_cell(study, key, _spelt(system, key, tuned), digits) for system in chosen)])
    return markdown(rows)


def answers(study: Study) -> str:
    """Which method works on which shortcut: macro F1 on the test file / the reversed one"""
    # The means alone, as the README has them, and then with their spread
    return "\n\n".join(_table(study, [*_HEADINGS], tuned=False, digits=digits) for digits in (0, 1))


def tuned_answers(study: Study) -> str:
    """The same with the settings that were chosen for the small model. JTT's and AFR's are their defaults"""
    return _table(study, ("finetune", "nfl-cp", "nfl-pt", "debias", "named"), tuned=True, digits=1)


def ways(study: Study) -> str:
    """The other ways to cancel a feature that is named, with those settings"""
    rows = [["shortcut", "--debias-by", "macro F1"]]
    for key, kind in _KINDS.items():
        for way in kind.other_ways:
            system = f"{_spelt('named', key, tuned=True)} --debias-by {way}"
            rows.append([kind.name, way, _cell(study, key, system, 1)])
    return markdown(rows)
