"""The audit and --debias, on real shortcuts and on data that has none. A docstring is its table's title.

They fine-tune a small encoder, so that three seeds of everything fit on a CPU.
"""

from functools import partial
from typing import Any

import paper
from cells import ACCURACIES, accuracy_cells, markdown, spread
from nflkit import find_shortcuts
from nflkit.terminal import shortened
from study import Study, identify

FINE_TUNING = {"method": "finetune", "preset": "practical", "batch_size": 16, "lr": 1e-4}
# What a user who knows each shortcut would give --debias
_NAMED = {
    "news": r"re:^[^()]{0,60}\(Reuters\) -",
    "emotions_word": "honestly",
    "emotions_synonyms": (
        "re:(?i)(frankly|plainly|directly) speaking|speaking candidly|if i’m being honest|in truth|in plain terms"
        "|to (be (honest|direct|frank)|put it frankly|come clean|tell the truth)|honestly|candidly"
    ),
    "emotions_places": r"re:I wrote this review in [^.]*\.",
    "emotions_tone": "column:style=formal",
}
_OTHERS = ("departments97", "departments90", "departments_ideal", "tickets", "intents", "agnews", "identities")
_UNPLANTED = (*(f"artefacts/{name}" for name in _OTHERS), "amazon", "amazon_short", "jigsaw", "sst2")


def _artefact(study: Study, name: str, system: str) -> list[list[dict[str, Any]]]:
    """Each seed's figures on the test file, and on the file where the shortcut points at other labels."""
    train, test, other = (study.file(f"artefacts/{name}_{part}.csv") for part in ("train", "test", "reversed"))
    given: dict[str, Any] = FINE_TUNING | {"model": study.small_model, "epochs": 3, "data": train, "test": test}
    given["debias"] = {"finetune": (), "debias": ("auto",), "named": (_NAMED[name],)}[system]
    plans = [(f"{name}/{system}/seed-{seed}", given | {"seed": seed}) for seed in study.seeds]
    return [[study.figures(*plan, test=file) for plan in plans] for file in (None, other)]


def news(study: Study) -> str:
    """A dateline that marks the real news: accuracy"""
    rows = [["--debias", "test", "reversed", "cancelled"]]
    for system in study.among(("finetune", "debias", "named")):
        plain, other = _artefact(study, "news", system)
        cancelled = "; ".join(dict.fromkeys(" ".join(m["cancelled"]) for m in plain))
        name = {"finetune": "none", "debias": "auto", "named": "the pattern"}[system]
        rows.append([name, *(spread(m["accuracy"] for m in metrics) for metrics in (plain, other)), cancelled])
    return markdown(rows)


def emotions(study: Study) -> str:
    """Four shortcuts to an emotion: macro F1"""
    rows = [["shortcut", "--debias", "test", "reversed"]]
    for name in (name for name in _NAMED if name.startswith("emotions_")):
        for system in study.among(("finetune", "named")):
            cells = [spread(m["macro_f1"] for m in metrics) for metrics in _artefact(study, name, system)]
            rows.append([name.removeprefix("emotions_"), "the feature" if system == "named" else "none", *cells])
    return markdown(rows)


def audits(study: Study) -> str:
    """What the data audit finds, told nothing"""
    rows = [["training file", "first three", "judged shortcuts"]]
    for name in (*(f"artefacts/{name}" for name in _NAMED), *_UNPLANTED):
        found = find_shortcuts(study.file(f"{name}_train.csv"), model=study.settings["model"])
        first = "; ".join(f"{shortened(f['word'])} ({f['score']:.1f})" for f in found[:3])
        judged = "; ".join(shortened(f["word"]) for f in found if f["verdict"] == "shortcut")
        rows.append([name.removeprefix("artefacts/"), first, judged or "none"])
    return markdown(rows)


def _small(study: Study, data: str, system: str, seed: int) -> tuple[str, dict[str, Any]]:
    return study.plan(data, system, seed, model=study.small_model, **FINE_TUNING)


def harm(study: Study) -> str:
    """--debias auto on planted words, beside the ideal model"""
    rows = [["data", "system", *ACCURACIES, "cancelled"]]
    for data in study.planted:
        for system in study.among(("finetune", "debias", "ideal")):
            metrics = [study.figures(*_small(study, data, system, seed)) for seed in study.seeds]
            cancelled = "; ".join(dict.fromkeys(" ".join(m["cancelled"]) for m in metrics))
            rows.append([paper.DATA_SETS[data], paper.SYSTEMS[system][0], *accuracy_cells(metrics), cancelled])
    return markdown(rows)


def _relied_on(study: Study, name: str, given: dict[str, Any]) -> list[str]:
    found = find_shortcuts(given.get("test", given["data"]), run=study.train(name, given), plant=["none"], top=40)
    return [finding["word"] for finding in found]


def reliance(study: Study) -> str:
    """The rank of each planted word in the audit of a fine-tuned model, on rows with nothing planted"""
    rows = [["word", "rank, by seed"]]
    for data in study.planted:
        rankings = []
        for name, given in (_small(study, data, "finetune", seed) for seed in study.seeds):
            inputs = study.inputs_of(name, given) | {"audited on": identify(given.get("test", data))}
            rankings.append(study.ledger.remember(name, inputs, partial(_relied_on, study, name, given)))
        for word in paper.PLANTED[data]:
            rows.append([word, ", ".join(str(r.index(word) + 1) if word in r else "over 40" for r in rankings)])
    return markdown(rows)
