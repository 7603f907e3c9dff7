"""What train.py prints at the end: the figures, what they mean, and the command to try next."""

import logging
from pathlib import Path
from typing import Any

from nflkit.nfl import FROZEN_ENCODER
from nflkit.runs import Run, open_run
from nflkit.settings import DATA_SETTINGS, flag, make_settings
from nflkit.sources import parse_plants, plant_specs
from nflkit.terminal import command, printable, table

_FEW_ROWS = 30


def print_report(folder: Path, metrics: dict[str, Any]) -> None:
    if not logging.getLogger("nfl").isEnabledFor(logging.INFO):  # under torchrun, only the first process prints
        return
    run = open_run(folder)
    planted = {plant.word.lower(): run.labels[plant.label] for plant in parse_plants(run.settings.plant, run.labels)}
    parts = [_figures(metrics, planted), _groups(metrics, planted)]
    if metrics["cancelled"]:
        parts.append(printable(f"cancelled: {', '.join(metrics['cancelled'])}"))
    parts.append(_next_steps(run, list(dict.fromkeys(group["word"] for group in metrics["groups"]))))
    print("\n\n".join(part for part in parts if part))


def _figures(metrics: dict[str, Any], planted: dict[str, str]) -> str:
    words = " or ".join(dict.fromkeys(group["word"] for group in metrics["groups"]))
    meanings = {
        "accuracy": "on all test rows",
        # With nothing planted, the biased accuracy is the accuracy.
        "biased_accuracy": "on the test rows where the shortcut works, as it does in training" if planted else "",
        "robust_accuracy": f"on the test rows with {words}, each label counting equally",
        "gap": f"robust minus {'biased' if planted else 'overall'} accuracy: what the shortcut costs",
    }
    shown = [(key, meaning) for key, meaning in meanings.items() if meaning and metrics[key] is not None]
    return table([(key.replace("_", " "), f"{metrics[key]:6.1%}", meaning) for key, meaning in shown])


def _groups(metrics: dict[str, Any], planted: dict[str, str]) -> str:
    rows: list[tuple[object, ...]] = [("word", "label", "rows", "accuracy", "")]
    for group in metrics["groups"]:
        notes = []
        if planted.get(group["word"].lower(), group["label"]) != group["label"]:
            notes.append("breaks the shortcut")
        if group is min(metrics["groups"], key=lambda other: other["accuracy"]):
            notes.append("the worst group")
        if group["count"] < _FEW_ROWS:
            notes.append(f"under {_FEW_ROWS} rows")
        rows.append((group["word"], group["label"], group["count"], f"{group['accuracy']:6.1%}", "; ".join(notes)))
    return table(rows) if metrics["groups"] else ""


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
        steps += ["To compare with plain fine-tuning:", command("train", *flags, *_data_flags(run))]
    else:
        steps += ["To compare with NFL:", command("train", "--method", "nfl-cp", *_data_flags(run))]
    lines = [f"  {step}" if i % 2 else step for i, step in enumerate(steps)]
    return "\n".join(printable(line) for line in [f"Saved in {run.folder}.", *lines])


def _data_flags(run: Run) -> list[object]:
    """The flags that give another run the same rows and the same pretrained model."""
    usual = vars(make_settings("finetune")) | {"plant": plant_specs(run.settings.data, None)}
    usual["max_length"] = min(512, run.base.config.max_length)
    flags: list[object] = []
    for name in (*DATA_SETTINGS, "model", "max_length"):
        value = getattr(run.settings, name)
        if value == usual[name]:
            continue
        flags.append(flag(name))
        if isinstance(value, tuple):
            flags += value or ["none"]
        elif value is not True:
            flags.append(value)
    return flags
