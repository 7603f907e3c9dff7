"""The paper's tables and figures, beside its own numbers. A function's docstring is its table's title."""

from functools import partial
from pathlib import Path
from typing import Any

from nflkit.commands.neighbors import plot
from nflkit.encoder import DEFAULT_MODEL
from nflkit.neighbors import SPACE, Analysis, detect
from nflkit.recipe import is_used
from nflkit.runs import Run
from study import Scores, Study, Table, among, cell, spread

PLANTED = {"amazon": {"book": 1, "movie": 0}, "jigsaw": {"people": 1}}  # 1 is positive, or toxic
NATURAL = {"amazon": (), "jigsaw": ("gay", "black", "Canada"), "sst2": ("spielberg",)}  # the words of Table 6
_LAMBDAS = (1, 10, 100, 1000, 10_000, 15_000, 20_000)
_ENCODERS = ("google-bert/bert-base-uncased", DEFAULT_MODEL, "microsoft/deberta-v3-base")
_ACCURACIES = ("biased_accuracy", "robust_accuracy", "worst_group_accuracy")
# The systems that are more than a method's name
_SYSTEMS: dict[str, dict[str, Any]] = {
    "recipe": {"method": "finetune", "preset": "paper"},
    "dfr-5": {"method": "dfr", "fraction": 0.05},
    "dfr-100": {"method": "dfr"},
    "ideal": {"method": "finetune", "unbiased": True},
    "natural": {"method": "finetune", "plant": ()},
}
# The paper's biased and robust accuracy
_TABLE_5 = {
    "finetune": {"amazon": "95.7 / 53.3", "jigsaw": "86.5 / 50.3"},
    "nfl-f": {"amazon": "89.5 / 77.3", "jigsaw": "75.3 / 70.3"},
    "nfl-co": {"amazon": "92.9 / 85.7", "jigsaw": "78.9 / 73.4"},
    "nfl-cp": {"amazon": "95.3 / 91.3", "jigsaw": "84.8 / 80.9"},
    "nfl-pt": {"amazon": "94.2 / 92.9", "jigsaw": "82.5 / 78.2"},
    "dfr-5": {"amazon": "93.6 / 83.1", "jigsaw": "86.3 / 75.0"},
    "dfr-100": {"amazon": "93.4 / 88.9", "jigsaw": "85.9 / 78.0"},
    "ideal": {"amazon": "94.8 / 95.6", "jigsaw": "85.2 / 82.2"},
}
# What we call the shift. Table 3 is the first and the last row.
_TABLE_4 = {
    "finetune": {"film": 0.03, "movie": 67.4, "people": 28.72},
    "nfl-co": {"film": 0.01, "movie": 2.28, "people": 1.91},
    "nfl-cp": {"film": 0.01, "movie": 4.83, "people": 2.00},
    "ideal": {"film": 0.03, "movie": 0.09, "people": 2.79},
}


def _name(data: str, system: str, changes: dict[str, Any]) -> str:
    return f"{data}/" + "-".join([system, *(Path(str(value)).name for value in changes.values())])


def _run(study: Study, data: str, system: str, seed: int, **changes: Any) -> Run:
    given: dict[str, Any] = {"preset": "paper", "data": data, "paper_split": True} | study.settings
    if data in study.files:  # their labels must be 0 and 1
        given |= {"data": study.files[data][0], "test": study.files[data][1]}
        given["plant"] = [f"{word}={label}" for word, label in PLANTED.get(data, {}).items()]
    given |= _SYSTEMS.get(system, {"method": system}) | changes
    if given["method"] in ("nfl-f", "nfl-pt"):
        given |= {"lr": None, "batch_size": None}
    if given["method"] == "dfr":
        given["run"] = _run(study, data, "finetune", seed).folder
    used = {key: value for key, value in given.items() if is_used(key, given["method"])}
    return study.run(_name(data, system, changes), seed, used)


def _data_sets(study: Study, names: Any) -> list[str]:
    return among(names, study.data or [name for name in study.files if name in NATURAL] or None)


def _accuracies(study: Study, data: str, system: str, **changes: Any) -> list[str]:
    def measure(seed: int) -> Scores:
        metrics = _run(study, data, system, seed, **changes).metrics
        return {key: metrics[key] for key in (*_ACCURACIES, "history")}

    by_seed = study.scores(_name(data, system, changes), measure)
    return [cell(by_seed, key) for key in _ACCURACIES]


def _neighbors(analysis: Analysis) -> Table:
    for report in (analysis.report(q, most=9) for q in range(len(analysis.words))):
        lists = [", ".join(one["token"].replace(" ", SPACE) for one in report[when]) for when in ("before", "after")]
        yield [report["token"], *lists, f"{report['spurious_score']:.1f}"]


def _analysis(study: Study, data: str, system: str, seed: int, words: list[str]) -> Analysis:
    return Analysis(words, _run(study, data, system, seed), study.runtime, reference=_run(study, data, "ideal", seed))


def _spurious_scores(study: Study, data: str, system: str, words: list[str], seed: int) -> Scores:
    analysis = _analysis(study, data, system, seed, words)
    return {"scores": analysis.scores.tolist(), "shifts": analysis.shifts.tolist()}


def table2(study: Study) -> Table:
    """Table 2: the planted words' neighbors. Figures 1 and 4 are pictures beside it"""
    yield ["word", "before", "after fine-tuning", "spurious score"]
    for data in _data_sets(study, PLANTED):
        for system in among(("finetune", "nfl-co", "nfl-cp"), study.systems):
            analysis = _analysis(study, data, system, study.seeds[0], [*PLANTED[data]])
            plot(analysis, study.out / f"{data}-{system}.png")
            yield from _neighbors(analysis) if system == "finetune" else ()


def table4(study: Study) -> Table:
    """Tables 3 and 4: spurious scores, with the ideal model as the reference"""
    yield ["system", "word", "spurious score", "shift", "the paper's shift"]
    for data in _data_sets(study, PLANTED):
        words = [*(["film"] if data == "amazon" else []), *PLANTED[data]]
        for system in among(_TABLE_4, study.systems):
            by_seed = study.scores(f"{data}/{system}-neighbors", partial(_spurious_scores, study, data, system, words))
            for q, word in enumerate(words):
                ours = [spread((one[kind][q] for one in by_seed), scale=1) for kind in ("scores", "shifts")]
                yield [system, word, *ours, str(_TABLE_4[system].get(word, ""))]


def table5(study: Study) -> Table:
    """Table 5: accuracy, in percent"""
    yield ["data", "system", "biased", "robust", "worst group", "the paper's biased / robust"]
    for data in _data_sets(study, PLANTED):
        for system in study.systems or _TABLE_5:
            yield [data, system, *_accuracies(study, data, system), _TABLE_5.get(system, {}).get(data, "")]


def table6(study: Study) -> Table:
    """Table 6: natural shortcuts, with nothing planted"""
    yield ["word", "before", "after fine-tuning", "spurious score"]
    for data in _data_sets(study, [name for name, words in NATURAL.items() if words]):
        yield from _neighbors(Analysis(NATURAL[data], _run(study, data, "natural", study.seeds[0]), study.runtime))


def table7(study: Study) -> Table:
    """Table 7: detection. The paper's precision needs human judges, so here are the words to judge"""
    yield ["data", "the first 50, with nothing planted", "the planted words' ranks after planting, by seed"]
    for data in _data_sets(study, NATURAL):
        first = detect(_run(study, data, "natural", study.seeds[0]), study.runtime)[:50]
        ranks = []
        for seed in study.seeds if data in PLANTED else ():
            words = [suspect["word"] for suspect in detect(_run(study, data, "finetune", seed), study.runtime)]
            ranks += [f"{word}: {words.index(word) + 1} of {len(words)}" for word in PLANTED[data] if word in words]
        yield [data, ", ".join(suspect["word"] for suspect in first), "; ".join(ranks)]


def figure3(study: Study) -> Table:
    """Figure 3: other encoders, on Amazon"""
    yield ["encoder", "system", "biased", "robust", "worst group"]
    for model in [study.settings["model"]] if "model" in study.settings else _ENCODERS:
        for system in among(("finetune", "nfl-co", "nfl-cp", "ideal"), study.systems):
            yield [model, system, *_accuracies(study, "amazon", system, model=model)]


def figure5(study: Study) -> Table:
    """Figure 5: the weight λ, on Amazon"""
    yield ["system", "λ", "biased", "robust", "worst group"]
    for system in among(("nfl-cp", "nfl-co"), study.systems):
        yield from ([system, str(lam), *_accuracies(study, "amazon", system, lam=lam)] for lam in _LAMBDAS)


def demo(study: Study) -> Table:
    """The README's commands, on the bundled corpus"""
    yield ["system", "biased", "robust", "worst group"]
    study = study._replace(settings={"preset": "practical"} | study.settings)
    for system in among(("nfl-pt", "recipe", "nfl-cp"), study.systems):
        yield [system, *_accuracies(study, "demo", system)]


TABLES = (table2, table4, table5, table6, table7, figure3, figure5)
