"""A short second stage of training, on labelled production rows. It is not in the paper.

A sample of production has shortcuts of its own. So each epoch mixes it with as many training rows, and a model that
must fit both can use neither's.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nflkit import data
from nflkit.data import FEWEST_ROWS, Example, Rows
from nflkit.metrics import mean_recall, recall_interval
from nflkit.runs.prediction import TextClassifier
from nflkit.runs.training_rows import Remembered
from nflkit.settings import Settings
from nflkit.tables import splits
from nflkit.tables.columns import column_values
from nflkit.tables.datasets import Dataset
from nflkit.terminal import log, progress_bar
from nflkit.training.rows import tokenise
from nflkit.training.two_stages import Fit

_FOLDS = 5
_TEXTS, _FEWEST_EPOCHS, _MOST_EPOCHS = 1600, 2, 8  # the epochs that go through so many texts, within these bounds
_BATCH = 16
_RATE = 0.5  # as a share of the first stage's rates


def teach(
    fit: Fit, trained: TextClassifier, dataset: Dataset, train_rows: Rows, test_rows: Rows, remembered: Remembered
) -> dict[str, Any]:
    """Train the model further if cross-validation says that this helps. Gives the figures for metrics.json.

    `remembered` gets each labelled text's logits from a model that never learnt it.
    """
    if trained.settings.method == "dfr":
        log.warning("dfr has no second stage, and is not judged on production rows, which its run may have learnt")
        return {}
    model, runtime, labelled = trained.model, trained.runtime, dataset.labelled_production
    truth = [example.label for example in labelled]
    (new,), first_stage = tokenise(trained.base, trained.settings, labelled), model.copy_of_trained()

    def predict(tokens: Sequence[data.Tokens]) -> Tensor:
        return runtime.map_texts(model.eval(), tokens)

    def recall_on_test() -> float:
        return mean_recall(test_rows.labels.tolist(), predict(test_rows.tokens).argmax(1).tolist())

    before, tested = predict(new.tokens), [recall_on_test()]
    after, folds = before.clone(), _folds(labelled, trained.settings)
    if len(labelled) < FEWEST_ROWS or len(set(truth)) < 2 or len(folds) < 2:
        log.warning(f"there is no second stage: it needs {FEWEST_ROWS} unrelated production rows, with two labels")
        folds = []
    try:
        with progress_bar("second stage", len(folds), " folds") as bar:
            for fold in folds:
                _learn(fit, trained, new, _outside(fold, labelled), train_rows)
                after[fold] = predict([new.tokens[i] for i in fold])
                model.load_state_dict(first_stage, strict=False)
                bar.update()
        predictions = [logits.argmax(1).tolist() for logits in (before, after)]
        recalls = [mean_recall(truth, predicted) for predicted in predictions]
        if kept := recalls[1] > recalls[0]:
            _learn(fit, trained, new, list(range(len(labelled))), train_rows)
    except KeyboardInterrupt as stop:
        raise KeyboardInterrupt("stopped in the second stage: add --resume to take it again") from stop
    tested.append(recall_on_test() if kept else tested[0])
    remembered.production.update(zip(map(splits.exactly, labelled), (after if kept else before).tolist(), strict=True))
    return {
        "production": {"labelled": len(labelled), "before": recalls[0], "after": recalls[1], "kept": kept},
        "second_stage": {"intervals": [[*recall_interval(truth, p)] for p in predictions], "test_recalls": tested},
    }


def _folds(labelled: list[Example], settings: Settings) -> list[list[int]]:
    """Each row is in one fold, together with its copies and its group."""
    numbered, folds = [replace(example, number=i) for i, example in enumerate(labelled)], []
    group = splits.group_column(labelled, settings.group_column)
    rest = splits.with_families(numbered, column_values(labelled, group) if group else ())
    for left in range(_FOLDS, 1, -1):
        rest, fold = splits.split(rest, 1 / left, settings.seed, f"fold {left}")
        folds.append(fold)
    return [[example.number or 0 for example in fold] for fold in (*folds, rest) if fold]


def _outside(fold: list[int], labelled: list[Example]) -> list[int]:
    """The rows to learn before a fold is scored. A stock phrase can be in many groups, so its copies are left out."""
    others = sorted(set(range(len(labelled))) - set(fold))
    scored = splits.fingerprints([labelled[i] for i in fold])
    return [i for i in others if splits.by_wording(labelled[i]) not in scored] or others


def _learn(fit: Fit, trained: TextClassifier, new: Rows, chosen: list[int], old: Rows) -> None:
    """Each epoch has the chosen new rows, and a fresh sample of as many old ones, as the first stage saw those."""
    first = trained.settings
    epochs, pool = max(_FEWEST_EPOCHS, min(_MOST_EPOCHS, round(_TEXTS / 2 / len(new.tokens)))), old.used_in(0)
    samples = [data.sample(pool, len(chosen), first.seed, f"mix {epoch}") for epoch in range(epochs)]
    drawn, size = [i for sample in samples for i in sample], len(samples[0])
    offsets = old.offsets[drawn]
    rows = Rows(
        [new.tokens[i] for i in chosen] + [old.tokens[i] for i in drawn],
        torch.cat([new.labels[chosen], old.labels[drawn]]),
        torch.cat([new.weights[chosen], old.weights[drawn]]),
        torch.cat([offsets.new_zeros(len(chosen), offsets.shape[1]), offsets]),
        [[*range(len(chosen)), *range(len(chosen) + e * size, len(chosen) + (e + 1) * size)] for e in range(epochs)],
    )
    rates = {name: _RATE * rate for name in ("lr", "head_lr", "bias_lr") if (rate := getattr(first, name))}
    settings = replace(first, epochs=epochs, batch_size=min(_BATCH, first.batch_size), **rates)
    fit(trained.model, rows, Rows.of([], []), settings, trained.runtime)
