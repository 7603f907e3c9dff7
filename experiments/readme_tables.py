"""Which method works on which shortcut. A function's docstring is its table's title."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from statistics import fmean
from typing import Any

from nflkit import data
from nflkit.commands.compare import parse_system
from nflkit.judging.metrics import per_class
from nflkit.rows.dataset import Earlier, Splitting, load_dataset
from nflkit.rows.planting import parse_plants
from nflkit.rows.row import Row
from nflkit.rows.sources import Sources
from nflkit.runs import Run
from nflkit.storage.prediction import TextClassifier
from nflkit.tables.reading import Reading
from study import Scores, Study, Table, among, cell

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FASTER = {"lr": 1e-4, "batch_size": 16}  # at the default rate, this small model hardly learns MultiNLI
_PLANT = ("book=1", "movie=0")
_MARKS = "'Fwd:' '[chat]' 'Sent from my tablet' 'Hello team,' 'Kind regards'"
# {a case: its training file, its test file, the one where the shortcut is reversed or absent, and the feature}
_CASES = {
    "word": ("../amazon_short_train", "../amazon_short_test", "../amazon_short_test", "book movie"),
    "dateline": ("news_train", "news_test", "news_reversed", r"'re:^[^()]{0,60}\(Reuters\) -'"),
    "source": ("departments90_column_train", "departments_test", "departments_reversed", "column:department"),
    "marks": ("tickets_train", "tickets_test", "tickets_reversed", _MARKS),
    "identities": ("identities_train", "identities_test", "identities_templates", "theme:gay,muslim,black"),
    "style": ("emotions_tone_train", "emotions_tone_test", "emotions_tone_reversed", "column:style"),
}
_TOLD = {"auto": "auto", "told": "{}", "expert": "{} --debias-by expert", "dro": "{} --debias-by dro"}


def _flags(system: str, feature: str = "") -> dict[str, Any]:
    return parse_system("finetune --debias " + _TOLD[system].replace("{}", feature) if system in _TOLD else system)


def rows_of(run: Run, file: Path) -> list[Row]:
    """All of them, so that every system is judged on the same."""
    earlier = Earlier(run.labels, run.record.task)
    return load_dataset(Sources(None, test=str(file)), Reading(), Splitting(), earlier=earlier).test


def mean_over_labels(study: Study, run: Run, rows: Sequence[Row], metric: str) -> float:
    """Of their "f1" or their "recall"."""
    predictions = TextClassifier.of(run, study.runtime).logits([row.input for row in rows]).argmax(1).tolist()
    return fmean(getattr(one, metric) for one in per_class(rows, predictions, run.labels).values() if one.count)


def _measure(study: Study, name: str, given: dict[str, Any], other: Path, metric: str, seed: int) -> Scores:
    """On the run's test rows, and on the other file."""
    run = study.run(name, seed, {"model": MODEL} | given | study.settings)
    rows = rows_of(run, other)
    test = rows_of(run, given["test"])
    if run.recipe.plants:  # the test rows that planting would keep, and the others
        kept = data.passes_filter(rows, parse_plants(run.recipe.plants, run.labels), 0)
        test = list(compress(rows, kept))
        rows = [row for row, is_kept in zip(rows, kept, strict=True) if not is_kept]
    tested, shifted = (mean_over_labels(study, run, some, metric) for some in (test, rows))
    return {"test": tested, "other": shifted, "debiased": run.metrics["cancelled"]}


def _row(study: Study, case: str, systems: dict[str, dict[str, Any]], other: Path, metric: str) -> list[str]:
    """The last cell has what --debias auto chose."""
    cells = []
    chosen: list[str] = []
    for system, given in systems.items():
        name = f"{case}/{system}"
        by_seed = study.scores(name, partial(_measure, study, name, given, other, metric))
        cells.append(cell(by_seed, "test", "other"))
        if given.get("debias") == ["auto"]:
            chosen += [feature for scores in by_seed for feature in scores["debiased"]]
    return [case, *cells, ", ".join(feature[:40] for feature in dict.fromkeys(chosen)) or "nothing"]


def answers(study: Study) -> Table:
    """Macro F1 on the test rows / on rows where the shortcut is reversed or absent"""
    systems = study.systems or ["finetune", "nfl-cp", "nfl-pt", "jtt", "afr", "auto"]
    yield ["shortcut", *systems, "what auto debiased"]
    for case in among(_CASES, study.data):
        *names, feature = _CASES[case]
        train, test, other = (study.files["files"] / "artefacts" / f"{name}.csv" for name in names)
        rows = {"data": train, "test": test, "plant": _PLANT if case == "word" else None}
        yield _row(study, case, {system: rows | _flags(system, feature) for system in systems}, other, "f1")


def natural(study: Study) -> Table:
    """Shortcuts that nobody planted: mean recall on the old test rows / on production rows"""
    names = among(("finetune", "auto", "labels", "auto-labels"), study.systems)
    yield ["data", *names, "what auto debiased"]
    for case in among(("irony", "covid", "hateval", "satire"), study.data):
        parts = ("train", "test", "shifted", "production", "labelled")
        train, test, other, texts, labelled = (study.files["files"] / "natural" / f"{case}_{p}.csv" for p in parts)
        systems: dict[str, dict[str, Any]] = {
            "finetune": {},
            "auto": {"production": [texts], "debias": ["auto"]},
            "labels": {"production": [texts, labelled]},
            "auto-labels": {"production": [texts, labelled], "debias": ["auto"]},
        }
        rows = {"data": train, "test": test} | FASTER
        yield _row(study, case, {name: rows | systems[name] for name in names}, other, "recall")


def pairs(study: Study) -> Table:
    """Pairs: macro F1 on the test rows / on rows where the shortcut fails"""
    yield ["data", *(systems := study.systems or ["finetune", "nfl-cp", "jtt", "told"])]
    for case in among(("mnli", "qqp"), study.data):
        train, test, other = (study.files["files"] / "pairs" / f"{case}_{p}.csv" for p in ("train", "test", "shifted"))
        feature = "side:hypothesis" if case == "mnli" else "pair:overlap"
        rows = {"data": train, "test": test} | FASTER
        yield _row(study, case, {system: rows | _flags(system, feature) for system in systems}, other, "f1")[:-1]


TABLES = (answers, natural, pairs)
