"""Themes, groups and marks on topics: what cancelling them gains and costs. A docstring is its table's title."""

from typing import Any

from cells import markdown, spread
from nflkit.terminal import shortened
from shortcut_trials import FINE_TUNING
from study import Study

# {training file: the start of its test files' names}
_SHORTCUTS = {"departments97": "departments", "departments90": "departments", "tickets": "tickets"}
_SHORTCUTS["departments90_column"] = "departments"
_HELD_ASIDE = ("questions", "newswire", "genres", "pros", "crossed", "sources", "gadgets", "channels", "opinions")
_HONEST = ("newswire", "genres", "pros", "opinions")  # they have no reversed file
_HEADER = ["training file", "--debias", "test", "reversed", "reversed, by seed", "cancelled"]


def _row(study: Study, name: str, tests: str, debias: str, settings: dict[str, Any], has_reversed: bool) -> list[str]:
    given = settings | {
        "data": study.file(f"artefacts/{name}_train.csv"),
        "debias": () if debias == "none" else (debias,),
    }
    given["test"] = study.file(f"artefacts/{tests}_test.csv")
    system = {"none": "finetune", "auto": "debias"}.get(debias, "named")
    folder = f"{name}/{system}" + ("" if "model" in settings else "-default")
    plans = [(f"{folder}/seed-{seed}", given | {"seed": seed}) for seed in study.seeds]
    plain = [study.figures(*plan) for plan in plans]
    other = [study.figures(*plan, test=study.file(f"artefacts/{tests}_reversed.csv")) for plan in plans if has_reversed]
    cells = [spread(m["mean_recall"] for m in metrics) for metrics in (plain, other)]
    cancelled = "; ".join(dict.fromkeys(" ".join(map(shortened, m["cancelled"])) for m in plain))
    return [name, debias, *cells, ", ".join(spread([m["mean_recall"]]) for m in other), cancelled]


def _rows(study: Study, name: str, tests: str, has_reversed: bool = True) -> list[list[str]]:
    choices = {"named": "column:department"} if name.endswith("_column") else {"finetune": "none", "debias": "auto"}
    settings = FINE_TUNING | {"model": study.small_model}
    return [_row(study, name, tests, choices[s], settings, has_reversed) for s in study.among([*choices])]


def sources(study: Study) -> str:
    """Labels from different sources, and marks on topics: mean recall"""
    return markdown([_HEADER, *(row for name, tests in _SHORTCUTS.items() for row in _rows(study, name, tests))])


def defaults(study: Study) -> str:
    """Labels from different sources, with the default encoder and no other flag: mean recall"""
    return markdown([_HEADER, _row(study, "departments97", "departments", "auto", {"method": "finetune"}, True)])


def topics(study: Study) -> str:
    """News topics, whose themes are genuine: mean recall"""
    return markdown([_HEADER, *_rows(study, "agnews", "agnews", has_reversed=False)])


def aside(study: Study) -> str:
    """The cases that held_aside.py writes: mean recall"""
    rows = [row for name in _HELD_ASIDE for row in _rows(study, name, name, name not in _HONEST)]
    return markdown([_HEADER, *rows])
