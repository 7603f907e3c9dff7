"""The tables behind the `practical` preset and the demo corpus. A docstring is its table's title."""

from dataclasses import replace
from typing import Any

import paper
import tuning
from cells import ACCURACIES, accuracy_cells, markdown, robust_by_seed, spread
from nflkit import data
from nflkit.settings import as_flags, epochs_for, make_settings
from nflkit.tables.datasets import FileFormat, load_dataset, load_examples
from shorten import write_rows
from study import Study
from yardstick import yardstick as measure_yardstick

_TRAINED = ("finetune", "nfl-f", "nfl-co", "nfl-cp", "nfl-pt")


def demo(study: Study) -> str:
    """The demo corpus"""
    rows = [["system", *ACCURACIES, "robust, by seed"] + (["robust on short Amazon"] if study.shelf else [])]
    for system in study.among(("recipe", *_TRAINED, "ideal")):
        plans = [study.plan("demo", system, seed) for seed in study.seeds]
        own = [study.figures(*plan) for plan in plans]
        row = [paper.SYSTEMS[system][0], *accuracy_cells(own), robust_by_seed(own)]
        if study.shelf:
            real = [study.figures(*plan, test=study.file("amazon_short_test.csv")) for plan in plans]
            row.append(robust_by_seed(real))
        rows.append(row)
    return markdown(rows)


def yardstick(study: Study) -> str:
    """How hard each corpus is for TF-IDF and logistic regression"""
    amazon = (study.file("amazon_short_train.csv"), study.file("amazon_short_test.csv"))
    rows = [["corpus", "rows with neither word", "robust"]]
    for name, (train, test) in {"short Amazon": amazon, "demo": ("demo", None), "reviews": ("reviews", None)}.items():
        rows.append([name, *(spread([x]) for x in measure_yardstick(load_dataset(train, test, FileFormat(), 0)))])
    return markdown(rows)


def _held_out(study: Study, name: str, train: list[data.Example], test: list[data.Example]) -> dict[str, Any]:
    """The settings that train on these rows, with the words of tuning.py planted."""
    files = {"data": study.out / name / "train.csv", "test": study.out / name / "test.csv"}
    write_rows(files["data"], train, ["0", "1"])
    write_rows(files["test"], test, ["0", "1"])
    plants = [f"{word}={label}" for word, label in tuning.PLANTED.items()]
    return {name: str(path) for name, path in files.items()} | {"plant": plants, "seed": study.seeds[0]}


def candidates(study: Study) -> str:
    """The candidates for the practical preset, on held-out training rows"""
    train, test = tuning.split(load_examples(study.file("amazon_train.csv"), FileFormat(), 0).train)
    common = _held_out(study, "tuning", train, test) | {"preset": "paper", "model": tuning.MODEL}
    rows = [["method", "changes", *ACCURACIES, ""]]
    for method in study.among(_TRAINED):
        results = [
            study.figures(f"tuning/{method}-{i}/seed-{common['seed']}", common | candidate | {"method": method})
            for i, candidate in enumerate(tuning.CANDIDATES[method])
        ]
        ruled_out = tuning.RULED_OUT.get(method, [])
        verdicts = dict.fromkeys(ruled_out, "ruled out") | {tuning.choose(results, ruled_out): "chosen"}
        for i, changes in enumerate(tuning.CHANGES[method]):
            flags = " ".join(map(str, as_flags(changes)))
            rows.append([method, flags, *accuracy_cells([results[i]]), verdicts.get(i, "")])
    return markdown(rows)


def small_candidates(study: Study) -> str:
    """The candidates for the small model, on held-out training rows"""
    train, test = tuning.split(load_examples(study.file("amazon_train.csv"), FileFormat(), 0).train)
    common = _held_out(study, "tuning", train, test) | {"plant": tuning.SMALL_PLANTS, "model": study.small_model}
    rows = [["method", "changes", "accuracy", *ACCURACIES, ""]]
    for method in study.among([*tuning.SMALL_CHANGES]):
        results = []
        for i, changes in enumerate(tuning.SMALL_CHANGES[method]):
            name, given = f"tuning/small-{method}-{i}", common | changes | {"method": method}
            results.append([study.figures(f"{name}/seed-{seed}", given | {"seed": seed}) for seed in study.seeds])
        chosen = tuning.choose_small(method, results)
        for i, (changes, metrics) in enumerate(zip(tuning.SMALL_CHANGES[method], results, strict=True)):
            cells = [spread(m["accuracy"] for m in metrics), *accuracy_cells(metrics)]
            rows.append([method, " ".join(map(str, as_flags(changes))), *cells, "chosen" if i == chosen else ""])
    return markdown(rows)


def _presets_differ(method: str, rows: int) -> bool:
    new, old = make_settings(method), make_settings(method, "practical-1")
    return replace(new, preset=old.preset, epochs=epochs_for(new, rows)) != old


def sizes(study: Study) -> str:
    """Biased accuracy of the practical preset and of the first release's, where they differ, with few and many rows"""
    everything = load_examples(study.file("amazon_train.csv"), FileFormat(), 0).train
    _, test = tuning.split(everything)
    held_out = set(test)
    others = [example for example in everything if example not in held_out]
    rows = [["rows", "seeds", "method", "practical", "practical-1"]]
    for size, seeds in ((500, study.seeds), (20_000, study.seeds[:1])):
        common = _held_out(study, f"sizes/{size}", data.sample(others, size, 0, "sizes"), test)
        common |= {"model": study.small_model, "max_length": 64}  # about as long as the longest held-out rows
        for method in study.among([method for method in _TRAINED if _presets_differ(method, size)]):
            cells = []
            for preset in ("practical", "practical-1"):
                name, given = f"sizes/{size}/{method}-{preset}", common | {"method": method, "preset": preset}
                metrics = [study.figures(f"{name}/seed-{seed}", given | {"seed": seed}) for seed in seeds]
                cells.append(spread(m["biased_accuracy"] for m in metrics))
            rows.append([f"{size:,}", str(len(seeds)), method, *cells])
    return markdown(rows)
