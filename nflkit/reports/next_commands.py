"""The commands that a report offers. Each is empty where it cannot be typed, as with data in memory."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from nflkit import train
from nflkit.recipe import DATA_NAMES, Recipe, as_flags, flag, make_recipe, names_of
from nflkit.rows.sources import is_on_disk
from nflkit.storage.run import Run
from nflkit.tables.reading import FOR_ONE_FILE, Reading, each
from nflkit.terminal import command


def data_flags(run: Run, recipe: Recipe) -> list[object]:
    """The flags that give another run this recipe's rows, and the run's pretrained model."""
    usual = make_recipe("finetune").settings()
    usual["plant"] = recipe.changed(plant=None).plants
    usual["max_length"] = train.max_length_for(run.base, None)
    values = recipe.settings() | {"production": recipe.sources.all_production or None, "plant": recipe.plants}
    names = [
        name for name in (*DATA_NAMES, "seed", "model", "max_length", "class_weights") if name != "earlier_production"
    ]
    return as_flags({name: values[name] for name in names if values[name] not in (usual[name], None)})


def train_again(run: Run, *flags: object) -> str:
    sources = run.recipe.sources
    can_repeat = sources.can_be_read_again() and (sources.data or sources.corpus)
    return command("train", *flags, *data_flags(run, run.recipe)) if can_repeat else ""


def go_on(run: Run, recipe: Recipe) -> str:
    """The second stage on the recipe's production files, each read as the recipe reads it."""
    sources = recipe.sources
    files = each(sources.production)
    flags = []
    for file in files:
        reading = recipe.reading.of_file(file, sources.files, is_main=not sources.data)
        for name in FOR_ONE_FILE:
            for value in each(getattr(reading, name)):
                flags += [flag(name), f"{file}={value}"]
    can_be_typed = all(map(is_on_disk, files))
    return command("train", "--from", run.folder, "--production", *files, *flags) if can_be_typed else ""


def free_sheet() -> str:
    names = ("sheet.csv" if n == 1 else f"sheet-{n}.csv" for n in count(1))
    return next(name for name in names if not Path(name).exists())


def draw_sheet(recipe: Recipe, sheet: str, run: Run | None = None) -> str:
    """Without a training file, the run says what the labels are."""
    sources = recipe.sources
    if sources.corpus or not all(map(is_on_disk, sources.files)):
        return ""
    names = (*names_of(Reading), "split_column", "group_column")
    given = {name: value for name, value in recipe.settings().items() if name in names and value}
    start: Sequence[object] = each(sources.data) or ["--run", run.folder if run else ""]
    return command("audit", *start, "--production", *sources.all_production, *as_flags(given), "--to-label", sheet)
