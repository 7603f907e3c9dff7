"""What train.py prints at the end: the figures, what they mean, and the command to try next."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from nflkit.nfl import FROZEN_ENCODER
from nflkit.reports import metrics_tables
from nflkit.runs import Run, open_run
from nflkit.settings import DATA_SETTINGS, FILE_SETTINGS, as_flags, make_settings
from nflkit.tables.datasets import can_be_read_again, plant_specs
from nflkit.terminal import command, log, printable


def print_report(folder: Path, metrics: dict[str, Any]) -> None:
    if not log.isEnabledFor(logging.INFO):  # under torchrun, only the first process prints
        return
    run = open_run(folder)
    parts = [metrics_tables.describe(metrics, run, by_class=not run.settings.plant)]
    words = dict.fromkeys(group["word"] for group in metrics["groups"])
    parts.append(_next_steps(run, [word for word in words if word.isalnum()]))  # only a word has neighbors
    print("\n\n".join(part for part in parts if part))


def _next_steps(run: Run, words: list[str]) -> str:
    settings, steps = run.settings, []
    if settings.method in FROZEN_ENCODER:  # no word has moved, so there are no new neighbors to see
        text = "Not the best movie, but I enjoyed it." if "movie" in words else "Your text here"
        steps += ["To label a text:", command("predict", "--run", run.folder, text)]
    elif words:
        steps += ["To see where the words moved:", command("neighbors", "--run", run.folder, "--token", *words)]
    else:
        steps += ["To look for words that moved:", command("neighbors", "--run", run.folder, "--detect")]
    if settings.method != "finetune" or settings.debias or settings.unbiased:
        # The paper's baseline is the authors' recipe. On other data the fair one is the run's own preset.
        preset = "paper" if settings.plant else settings.preset
        flags = ["--method", "finetune"] + (["--preset", preset] if preset != "practical" else [])
        steps += ["To compare with plain fine-tuning:", command("train", *flags, *data_flags(run))]
    elif settings.plant:
        steps += ["To compare with NFL:", command("train", "--method", "nfl-cp", *data_flags(run))]
    else:
        flags = ["--method", "finetune", "--debias", "auto"]
        steps += ["To cancel any shortcuts that the audit finds:", command("train", *flags, *data_flags(run))]
    # A pipe or data in memory cannot be read again, and `command` is empty where it cannot be printed.
    pairs = list(zip(steps[::2], steps[1::2], strict=True))
    if not can_be_read_again(settings):
        pairs = pairs[:1]
    lines = [line for advice, step in pairs if step for line in (advice, f"  {step}")]
    return "\n".join(printable(line) for line in [f"Saved in {run.folder}.", *lines])


def data_flags(run: Run) -> list[object]:
    """The flags that give another run the same rows and the same pretrained model."""
    usual = vars(make_settings("finetune")) | {"plant": plant_specs(replace(run.settings, plant=None))}
    usual["max_length"] = run.base.usual_length
    names = (*DATA_SETTINGS, *FILE_SETTINGS, "seed", "model", "max_length", "class_weights")
    values = {name: getattr(run.settings, name) for name in names}
    return as_flags({name: value for name, value in values.items() if value != usual[name]})
