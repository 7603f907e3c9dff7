"""Which method works on which shortcut. A function's docstring is its table's title."""

from collections.abc import Sequence
from itertools import compress
from statistics import fmean
from typing import Any

from nflkit import data
from nflkit.comparing.systems import compare_systems, parse_system
from nflkit.runs import Run
from nflkit.settings import reading
from nflkit.tables.datasets import load_examples, parse_plants
from study import Study, Table, among, spread

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_PLANT = ("book=1", "movie=0")
_MARKS = "'Fwd:' '[chat]' 'Sent from my tablet' 'Hello team,' 'Kind regards'"
# {a case: its training file, its test file, the one where the shortcut is reversed or absent, and the feature}
_CASES = {
    "word": ("../amazon_short_train", "../amazon_short_test", "", "book movie"),
    "dateline": ("news_train", "news_test", "news_reversed", r"'re:^[^()]{0,60}\(Reuters\) -'"),
    "source": ("departments90_column_train", "departments_test", "departments_reversed", "column:department"),
    "marks": ("tickets_train", "tickets_test", "tickets_reversed", _MARKS),
    "identities": ("identities_train", "identities_test", "identities_templates", "theme:gay,muslim,black"),
    "style": ("emotions_tone_train", "emotions_tone_test", "emotions_tone_reversed", "column:style"),
}
_TOLD = {"auto": "auto", "told": "{}", "expert": "{} --debias-by expert", "dro": "{} --debias-by dro"}


def _spelt(system: str, feature: str) -> str:
    """As compare.py takes it."""
    return "finetune --debias " + _TOLD[system].replace("{}", feature) if system in _TOLD else system


def _runs(study: Study, name: str, system: str, files: Sequence[Any], **more: Any) -> list[Run]:
    given = {"model": _MODEL, "data": files[0], "test": files[1]} | more | study.settings
    return study.runs(name, given | parse_system(system))


def _cell(study: Study, runs: Sequence[Run], tests: Sequence[Any], figure: str) -> str:
    """For each test file, the mean over its labels of their "f1" or their "recall"."""
    cells = []
    for test in tests:
        by_seed = [run.evaluate(test, device=str(study.runtime.device))["per_class"].values() for run in runs]
        cells.append(spread(fmean(label[figure] for label in labels if label["count"]) for labels in by_seed))
    return " / ".join(cells)


def answers(study: Study) -> Table:
    """Macro F1 on the test rows / on rows where the shortcut is reversed or untied"""
    systems = study.systems or ["finetune", "nfl-cp", "nfl-pt", "jtt", "afr", "auto", "told"]
    yield ["shortcut", *systems]
    for case in among(_CASES, study.data):
        *names, feature = _CASES[case]
        files = [study.files["files"] / "artefacts" / f"{name}.csv" for name in names]
        tests, plant = files[1:], _PLANT if case == "word" else None
        if plant:  # the test rows that planting would keep, and the others
            rows = load_examples(reading(data=files[1]))
            kept = data.passes_filter(rows.train, parse_plants(reading(plant=plant), rows.labels), 0)
            pairs = [(row.text, rows.labels[row.label]) for row in rows.train]
            tests = [list(compress(pairs, chosen)) for chosen in (kept, [not is_kept for is_kept in kept])]
        runs = (_runs(study, f"{case}/{system}", _spelt(system, feature), files, plant=plant) for system in systems)
        yield [case, *(_cell(study, some, tests, "f1") for some in runs)]


def natural(study: Study) -> Table:
    """Shortcuts that nobody planted: mean recall on the old test rows / on production rows"""
    yield ["data", *(systems := among(("finetune", "production", "labelled"), study.systems))]
    for case in among(("irony", "covid", "hateval", "satire"), study.data):
        parts = ("train", "test", "shifted", "production", "labelled")
        files, cells = [study.files["files"] / "natural" / f"{case}_{part}.csv" for part in parts], []
        for system in systems:
            production = {"production": files[3:4], "labelled": files[3:]}.get(system)
            options = {"lr": 1e-4, "batch_size": 16, "production": production}
            runs = _runs(study, f"{case}/{system}", _spelt("auto" if production else system, ""), files, **options)
            cells.append(_cell(study, runs, files[1:3], "recall"))
        yield [case, *cells]


def pairs(study: Study) -> Table:
    """Pairs: macro F1 on the test rows / on rows where the shortcut fails"""
    yield ["data", *(names := study.systems or ["finetune", "nfl-cp", "jtt", "told"])]
    for case in among(("mnli", "qqp"), study.data):
        files = [study.files["files"] / "pairs" / f"{case}_{part}.csv" for part in ("train", "test", "shifted")]
        feature = "side:hypothesis" if case == "mnli" else "pair:overlap"
        given = {"model": _MODEL, "data": files[0], "test": files[1:], "watch": feature} | study.settings
        systems = [_spelt(name, feature) for name in names]
        found = compare_systems(given, systems, study.seeds, study.out / case, study.runtime)
        yield [
            case,
            *(" / ".join(spread(r["macro_f1"]["by_seed"]) for r in found if r["system"] == s) for s in systems),
        ]


TABLES = (answers, natural, pairs)
