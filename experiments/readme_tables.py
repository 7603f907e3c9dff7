"""Which method works on which shortcut. A function's docstring is its table's title."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from statistics import fmean
from typing import Any

from nflkit import data
from nflkit.comparing.systems import compare_systems, parse_system
from nflkit.metrics import class_metrics
from nflkit.runs import Run
from nflkit.runs.prediction import TextClassifier
from nflkit.settings import reading
from nflkit.tables import splits
from nflkit.tables.datasets import load_examples, parse_plants
from study import Study, Table, among, spread

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_FASTER = {"lr": 1e-4, "batch_size": 16}  # at the default rate, this small model hardly learns MultiNLI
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


def _spelt(system: str, feature: str) -> str:
    """As compare.py takes it."""
    return "finetune --debias " + _TOLD[system].replace("{}", feature) if system in _TOLD else system


def _runs(study: Study, name: str, system: str, files: Sequence[Any], **more: Any) -> list[Run]:
    given = {"model": _MODEL, "data": files[0], "test": files[1]} | more | study.settings
    return study.runs(name, given | parse_system(system))


def _rows(run: Run, file: Path) -> list[data.Example]:
    """A file's rows, without any that the run learnt from."""
    rows = load_examples(reading(data=file), run.labels).train
    return splits.unseen(rows, set(run.remembered().texts), f"rows of {file.name}")


def _by_label(study: Study, run: Run, rows: Sequence[data.Example]) -> dict[str, Any]:
    predictions = TextClassifier.of(run, study.runtime).logits([row.input for row in rows]).argmax(1).tolist()
    return class_metrics([row.label for row in rows], predictions, run.labels)["per_class"]


def _cell(study: Study, runs: Sequence[Run], other: Path, figure: str) -> str:
    """The mean over the labels of their "f1" or their "recall": on the runs' test rows, and on another file."""
    by_seed = []
    for run in runs:
        if run.settings.plant:  # the test rows that planting would keep, and the others
            rows = _rows(run, other)
            kept = data.passes_filter(rows, parse_plants(run.settings, run.labels), 0)
            parts = [list(compress(rows, chosen)) for chosen in (kept, [not is_kept for is_kept in kept])]
            both = [_by_label(study, run, part) for part in parts]
        else:
            both = [run.metrics["per_class"], _by_label(study, run, _rows(run, other))]
        by_seed.append([fmean(label[figure] for label in labels.values() if label["count"]) for labels in both])
    return " / ".join(map(spread, zip(*by_seed, strict=True)))


def answers(study: Study) -> Table:
    """Macro F1 on the test rows / on rows where the shortcut is reversed or untied"""
    systems = study.systems or ["finetune", "nfl-cp", "nfl-pt", "jtt", "afr", "auto", "told"]
    yield ["shortcut", *systems]
    for case in among(_CASES, study.data):
        *names, feature = _CASES[case]
        files = [study.files["files"] / "artefacts" / f"{name}.csv" for name in names]
        plant = _PLANT if case == "word" else None
        runs = (_runs(study, f"{case}/{system}", _spelt(system, feature), files, plant=plant) for system in systems)
        yield [case, *(_cell(study, some, files[2], "f1") for some in runs)]


def natural(study: Study) -> Table:
    """Shortcuts that nobody planted: mean recall on the old test rows / on production rows"""
    yield ["data", *(systems := among(("finetune", "production", "labelled"), study.systems))]
    for case in among(("irony", "covid", "hateval", "satire"), study.data):
        parts = ("train", "test", "shifted", "production", "labelled")
        files, cells = [study.files["files"] / "natural" / f"{case}_{part}.csv" for part in parts], []
        for system in systems:
            production = {"production": files[3:4], "labelled": files[3:]}.get(system)
            options = _FASTER | {"production": production}
            runs = _runs(study, f"{case}/{system}", _spelt("auto" if production else system, ""), files, **options)
            cells.append(_cell(study, runs, files[2], "recall"))
        yield [case, *cells]


def pairs(study: Study) -> Table:
    """Pairs: macro F1 on the test rows / on rows where the shortcut fails"""
    yield ["data", *(names := study.systems or ["finetune", "nfl-cp", "jtt", "told"])]
    for case in among(("mnli", "qqp"), study.data):
        files = [study.files["files"] / "pairs" / f"{case}_{part}.csv" for part in ("train", "test", "shifted")]
        feature = "side:hypothesis" if case == "mnli" else "pair:overlap"
        given = {"model": _MODEL, "data": files[0], "test": files[1:], "watch": feature} | _FASTER | study.settings
        systems = [_spelt(name, feature) for name in names]
        found = compare_systems(given, systems, study.seeds, study.out / case, study.runtime)
        yield [
            case,
            *(" / ".join(spread(r["macro_f1"]["by_seed"]) for r in found if r["system"] == s) for s in systems),
        ]


TABLES = (answers, natural, pairs)
