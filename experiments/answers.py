"""Which method works on which kind of shortcut. Each cell is a call of compare.py. A docstring is its table's title."""

from itertools import compress
from typing import Any, NamedTuple

import paper
from cells import markdown, spread
from nflkit import data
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
    "style": Kind("a style", _files("emotions_tone"), "column:style", ("expert", "reweight", "dro")),
}
_SYSTEMS = {"finetune": "finetune", "nfl-cp": "nfl-cp", "nfl-pt": "nfl-pt", "jtt": "jtt", "afr": "afr"}
_SYSTEMS |= {"debias": "finetune --debias auto"}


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


def _told(kind: str) -> str:
    return f"finetune --debias {_KINDS[kind].feature}"


def answers(study: Study) -> str:
    """Which method works on which shortcut: macro F1 on the test file / the reversed one"""
    chosen, tables = study.among([*_SYSTEMS, "named"]), []
    for digits in (0, 1):  # the means alone, as the README has them, and then with their spread
        rows = [["shortcut", *(_SYSTEMS.get(system, "told the feature") for system in chosen)]]
        for key, kind in _KINDS.items():
            rows.append([kind.name, *(_cell(study, key, _SYSTEMS.get(s, _told(key)), digits) for s in chosen)])
        tables.append(markdown(rows))
    return "\n\n".join(tables)


def ways(study: Study) -> str:
    """The other ways to cancel a feature that is named: macro F1 on the test file / the reversed one"""
    rows = [["shortcut", "--debias-by", "macro F1"]]
    for key, kind in _KINDS.items():
        rows += [[kind.name, way, _cell(study, key, f"{_told(key)} --debias-by {way}", 1)] for way in kind.other_ways]
    return markdown(rows)
