"""A run that starts from another: DFR's from that of --run, and a second stage's from that of --from."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nflkit import nfl
from nflkit.errors import UserError, import_extra
from nflkit.recipe import DATA_NAMES, Recipe, flag, names_of, variant_of
from nflkit.rows.sources import NAMED, is_on_disk
from nflkit.storage.run import OutsideClassifier, Run, open_run, open_run_or_classifier
from nflkit.tables.reading import FOR_ONE_FILE, Reading, each
from nflkit.terminal import listed, log

_SPLITS = ("paper_split", "format_4_split")


def open_parent(recipe: Recipe) -> Run | None:
    if recipe.model.start:
        return open_run_or_classifier(recipe.model.start)
    return open_run(recipe.weighting.run) if recipe.weighting.run else None


def inherited(asked: Recipe, parent: Run) -> Recipe:
    """The recipe with what it takes from its parent. It holds out the same test rows, which the parent never learnt."""
    theirs = parent.recipe
    given = {name: value for name, value in asked.settings().items() if name in asked.given}
    split_seed = theirs.hyper.seed if theirs.splitting.split_seed is None else theirs.splitting.split_seed
    recipe = _going_on(asked, given, parent) if asked.model.start else _for_dfr(asked, given, parent)
    return recipe.changed(model=parent.base.name, split_seed=split_seed)


def _for_dfr(asked: Recipe, given: dict[str, Any], parent: Run) -> Recipe:
    """Unless other data are given, DFR takes the run's own, planted words included."""
    import_extra("sklearn", "paper")
    if not parent.trains_encoder:
        raise UserError(
            f"{parent.folder} is an {parent.method} run, with an untrained encoder: give DFR a finetune run"
        )
    theirs = parent.recipe.settings()
    taken = {name: theirs[name] for name in (*_SPLITS, "ignored_tokenizer_options", "max_length")}
    sources = parent.recipe.sources
    is_same_data = "data" not in given or Path(given["data"]).resolve() == Path(sources.data or "").resolve()
    if is_same_data and given.get("corpus", sources.corpus) == sources.corpus:
        taken |= {name: theirs[name] for name in (*DATA_NAMES, "seed") if name not in given}
        for name in ("data", "test", "validation", "production"):
            lost = [file for file in each(taken.get(name)) if file not in NAMED and not is_on_disk(file)]
            if lost or (name == "data" and not sources.data and name not in given):
                raise UserError(
                    f"{parent.folder} was given {listed(lost) or 'rows'} that are not here: give {flag(name)} again"
                )
    return asked.changed(**taken, head="linear")


def _going_on(asked: Recipe, given: dict[str, Any], parent: Run) -> Recipe:
    """All of the parent's settings, but for those that are given."""
    theirs = parent.recipe
    if fixed := [
        name for name in ("model", "head", "prompts") if given.get(name) not in (None, theirs.settings()[name])
    ]:
        raise UserError(f"--from brings its own model: leave out {flag(fixed[0])}")
    if "production" not in given:
        raise UserError("--from teaches a model with labelled production rows: add --production FILE")
    if unused := [flag(name) for name in ("epochs", "preset", "validation") if name in given]:
        log.warning(f"--from takes only the second stage, which makes no use of {', '.join(unused)}")
    if asked.method != parent.method:
        if (
            parent.method == "dfr"
            or not parent.trains_encoder
            or nfl.VARIANTS[variant_of(asked.method)].trains != "encoder"
        ):
            raise UserError(f"{parent.folder} cannot go on as {asked.method}: leave out --method")
        given = {"lam": asked.hyper.lam, "bias_lr": asked.hyper.bias_lr} | given

    files, reading = _files(asked, parent)
    recipe = theirs.changed(**given | files | asdict(reading) | {"validation": None})
    if not recipe.sources.data and not recipe.sources.corpus:
        log.warning(
            f"there are no old rows to mix in, so the model may forget what {parent.folder} knew: give its training"
            " file with --data"
        )
    if isinstance(parent, OutsideClassifier) and Path(parent.base.name).is_absolute():
        log.info(f"keep {parent.folder} as it is: the new run reads its tokenizer and its config from there")
    is_same_plan = recipe.shortcuts.debias == theirs.shortcuts.debias and "debias_by" not in given
    return replace(recipe, debiased=theirs.debiased if is_same_plan else None)


def _where_now(name: str, parent: Run) -> str | None:
    """A path of the parent's, as it is spelt from here. None if there is no such file."""
    original = parent.folder / parent.record.directory / name
    if is_on_disk(str(original)) and Path(name).resolve() != original.resolve():
        return str(original.resolve())
    return name if is_on_disk(name) else None


def _files(asked: Recipe, parent: Run) -> tuple[dict[str, Any], Reading]:
    """The parent's files that are still there and that the command does not replace, and how to read every file."""
    theirs = parent.recipe
    has_data = bool(asked.given & {"data", "corpus"})
    own_files = [name for name in asked.sources.files if has_data or name != asked.sources.data]
    flags: dict[str, list[str]] = {name: [] for name in FOR_ONE_FILE}

    def add_flags(file: str, reading: Reading) -> None:
        for name in FOR_ONE_FILE:
            flags[name] += [f"{file}={value}" for value in each(getattr(reading, name))]

    def still_there(names: tuple[str, ...]) -> tuple[str, ...]:
        found = []
        for name in names:
            place = _where_now(name, parent)
            if place and not any(is_on_disk(own) and os.path.samefile(own, place) for own in own_files):
                add_flags(place, theirs.reading.of_file(name, theirs.sources.files, name == theirs.sources.data))
                found.append(place)
        return tuple(found)

    files: dict[str, Any] = {"earlier_production": still_there(theirs.sources.all_production)}
    if has_data:
        files |= {"data": asked.sources.data, "corpus": asked.sources.corpus}
    elif theirs.sources.corpus:
        files["corpus"] = next(iter(still_there((theirs.sources.corpus,))), None)
        files["data"] = None
    elif not theirs.sources.is_named:
        files["data"] = next(iter(still_there(each(theirs.sources.data))), None)
    if "test" not in asked.given:
        files["test"] = still_there(each(theirs.sources.test)) or None
    if taken := [
        *each(None if has_data else files.get("data")),
        *each(files.get("test")),
        *files["earlier_production"],
    ]:
        log.info(f"as {parent.folder} did, this run reads {', '.join(taken)}")

    # The flags of this command are for its own files. The training file is read as before, unless they say otherwise.
    for name in own_files:
        is_main = name == asked.sources.data or not has_data
        given = asked.reading if has_data else asked.reading.without_repeated_label(parent.record.columns.label)
        reading = given.of_file(name, own_files, is_main)
        if name == asked.sources.data and not asked.given & set(names_of(Reading)):
            reading = theirs.reading.of_file(theirs.sources.data or "", theirs.sources.files, is_main=True)
        add_flags(name, reading)
    both = {
        name: getattr(asked.reading, name) or getattr(theirs.reading, name)
        for name in ("no_header", "labels_are_classes")
    }
    return files, Reading(**both, **{name: tuple(values) or None for name, values in flags.items()})  # type: ignore[arg-type]
