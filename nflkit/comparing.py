"""A comparison: several systems, each trained with several seeds, and all judged on the same groups of test rows."""

import hashlib
import logging
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from nflkit import data
from nflkit.errors import UserError, import_extra
from nflkit.models.checkpoint import open_model
from nflkit.models.embeddings import embeddings_of
from nflkit.reports.comparison import Comparison
from nflkit.runs import open_run
from nflkit.runs.json_files import read_metrics
from nflkit.runs.prediction import TextClassifier
from nflkit.runs.word_counts import label_shares
from nflkit.runtime import Runtime
from nflkit.series import Planned, check, train_all
from nflkit.settings import DATA_SETTINGS, METHODS, Settings, as_json, flag, is_used, make_settings, warn_of_unused
from nflkit.shortcuts import data_audit
from nflkit.shortcuts.candidates import count_words
from nflkit.shortcuts.features import Feature, grouped_features, parse_feature
from nflkit.tables.datasets import DEFAULT_PLANTS, Dataset, FileFormat, load_dataset, parse_plants, plant_specs
from nflkit.tables.table import Table
from nflkit.terminal import shortened
from nflkit.train import make_parser
from nflkit.training.evaluation import Leanings, judge
from nflkit.training.ranking import Result, verdict
from nflkit.training.stress import count_rows, favoured_labels

SEEDS = (0, 24, 1_000_000_007)
SYSTEMS = ("finetune", "nfl-cp", "finetune --debias auto")
_OF_ONE_SYSTEM = ("method", "debias", "debias_by", "unbiased", "fraction", "run", "seed")
_OF_ALL_SYSTEMS = (*DATA_SETTINGS, "out", "resume", "run", "device", "precision", "cuda_graphs")
_log = logging.getLogger("nfl")

Source = str | Table


def compare_systems(
    source: Source,
    tests: Sequence[Source],
    validation: Source | None,
    systems: Sequence[str] | None,
    seeds: Sequence[int],
    flags: dict[str, Any],
    out: str | Path | None,
    runtime: Runtime,
) -> Comparison:
    """`flags` has the settings that all systems share, and the features to watch."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError("a comparison runs in one process: leave out torchrun")
    if own := [name for name in flags if name in _OF_ONE_SYSTEM]:
        cure = "give --seeds" if own[0] == "seed" else 'put it inside one, as in --systems "finetune --debias auto"'
        raise UserError(f"{flag(own[0])} cannot be the same for all systems: {cure}")
    if not seeds or (systems is not None and not systems):
        raise UserError("a comparison needs at least one seed and one system")
    seeds = list(dict.fromkeys(make_settings("finetune", seed=seed).seed for seed in seeds))
    flags = flags | {"data": _name(source), "test": _name(tests[0] if tests else None), "validation": _name(validation)}
    watch = make_settings("finetune", **flags).watch
    flags.pop("watch", None)  # the runs do not depend on it, so another --watch trains nothing anew
    common = make_settings("finetune", **flags)
    own_flags = {" ".join(system.split()): parse_system(system) for system in systems or SYSTEMS}
    datasets = _read(source, tests, validation, FileFormat.of(common), seeds)

    first = datasets[seeds[0]][0]
    plants = parse_plants(plant_specs(common.data, common.plant), first.labels)
    rows = data.plant(first.limited(common.limit, seeds[0]).train, plants, seeds[0])
    features, doubt = [parse_feature(spelling) for spelling in watch], ""
    if not watch:
        named = [spelling for own in own_flags.values() for spelling in own.get("debias", ()) if spelling != "auto"]
        shortcuts, doubt = _audited(rows, first.labels, common.model, named)
        features = [parse_feature(spelling) for spelling in shortcuts + named]
        if not features and systems is None:
            del own_flags[SYSTEMS[-1]]  # with nothing to cancel, it would only repeat fine-tuning
    _check_features(features, rows, datasets[seeds[0]])
    leanings = _leanings([*grouped_features(plants, [], []), *features], rows, first.labels)

    out = Path(out) if out is not None else _default_folder(common, first)
    plans = {
        (system, seed): _plan(out, system, flags, own, seed, datasets[seed][0])
        for system, own in own_flags.items()
        for seed in seeds
    }
    for system in own_flags:
        check(plans[system, seeds[0]][0], runtime)
    train_all(list({run.folder: run for runs in plans.values() for run in runs}.values()), runtime)

    results, names = [], _test_names(tests, common.data)
    for system in own_flags:
        _log.info(f"testing {system}")
        folders = [plans[system, seed][-1].folder for seed in seeds]
        by_seed = [_judged(f, datasets[seed], leanings, runtime) for f, seed in zip(folders, seeds, strict=True)]
        cancelled = set.intersection(*(set(read_metrics(folder)["cancelled"]) for folder in folders))
        results += [Result(system, name, folders, [m[i] for m in by_seed], cancelled) for i, name in enumerate(names)]
    return Comparison(results, verdict(results, doubt=doubt))


def parse_system(system: str) -> dict[str, Any]:
    """The settings in a system such as "finetune --debias auto". Quotes work as in a shell, and a backslash stays."""

    def refuse(message: str) -> NoReturn:
        raise UserError(f"the system {system!r}: {message}")

    lexer, parser = shlex.shlex(system, posix=True), make_parser()
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    parser.error = refuse  # type: ignore[method-assign]
    try:
        words = list(lexer)
    except ValueError:
        refuse("a quote is not closed")
    if not words or words[0] not in METHODS:
        refuse(f"it must start with one of {', '.join(METHODS)}")
    parser.set_defaults(preset=None, device=None, precision=None)
    given = {k: v for k, v in vars(parser.parse_args(["--method", *words])).items() if v is not None and v is not False}
    if shared := [name for name in given if name in _OF_ALL_SYSTEMS]:
        refuse(f"{flag(shared[0])} cannot differ between systems")
    warn_of_unused(given["method"], given)
    return given


def _name(source: Source | None) -> str | None:
    return str(source.path) if isinstance(source, Table) else source


def _test_names(tests: Sequence[Source], data_name: str) -> list[str]:
    names = [str(_name(test)) for test in tests] or [data_name if data_name in DEFAULT_PLANTS else "held-out rows"]
    return [name if names.count(name) == 1 else f"{name} {i + 1}" for i, name in enumerate(names)]


def _read(
    source: Source, tests: Sequence[Source], validation: Source | None, form: FileFormat, seeds: Sequence[int]
) -> dict[int, list[Dataset]]:
    """For each seed, a data set for each test file. Every file is opened once, since it may be a pipe."""
    tables: list[Table | None] = [form.open(test) for test in tests]
    held_out = None if validation is None else form.open(validation)
    source = source if source in DEFAULT_PLANTS else form.open(source)

    def copy(table: Any) -> Any:
        return table.copy() if isinstance(table, Table) else table

    def read(seed: int) -> list[Dataset]:
        return [load_dataset(copy(source), copy(test), form, seed, copy(held_out)) for test in tables or [None]]

    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_said = record.getMessage() in said
        said.add(record.getMessage())
        return not was_said

    _log.addFilter(is_new)
    try:
        if tests and isinstance(source, Table):  # then the seed decides none of the rows
            return dict.fromkeys(seeds, read(seeds[0]))
        return {seed: read(seed) for seed in seeds}
    finally:
        _log.removeFilter(is_new)


def _audited(
    rows: Sequence[data.Example], labels: Sequence[str], model: str, named: Sequence[str]
) -> tuple[list[str], str]:
    """The audit's shortcuts, and a sentence on what it leaves open. That is not tested, as it may be genuine."""
    found = data_audit.audit(rows, labels, embeddings_of(open_model(model)))
    shortcuts = [suspect.word for suspect in found.suspects if suspect.verdict == "shortcut"]
    _log.info(f"the audit's shortcuts, which give the groups: {', '.join(shortcuts) or 'none'}")
    asked = [suspect.word for suspect in data_audit.questions(found.suspects) if suspect.word not in named]
    if not asked or any(parse_feature(spelling).makes_groups for spelling in (*shortcuts, *named)):
        return shortcuts, ""
    return shortcuts, (
        f"The audit cannot judge {' and '.join(asked[:4])}. If that is only where the rows came from, every system here"
        " may follow it: give it to --watch, and to a system's --debias."
    )


def _leanings(features: Sequence[Feature], rows: Sequence[data.Example], labels: Sequence[str]) -> Leanings:
    shares = label_shares(count_words(rows))
    return {
        feature: {part: favoured_labels(count_rows(part, rows), shares, labels) for part in feature.by_value(rows)}
        for feature in {feature.spelling: feature for feature in features}.values()
    }


def _check_features(features: Sequence[Feature], rows: Sequence[data.Example], datasets: Sequence[Dataset]) -> None:
    for feature in features:
        if not any(feature.holds(rows)):
            raise UserError(f"{shortened(feature.spelling)!r} never occurs in the training rows: check its spelling")
        for dataset in datasets:
            feature.by_value(dataset.test)  # refuses a column with too many values


def _short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:6]


def _folder_name(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:40]


def _default_folder(common: Settings, dataset: Dataset) -> Path:
    """The same rows and flags find their runs again, and others get a folder of their own."""
    given = {name: value for name, value in as_json(common).items() if name not in (*common.defaulted, "data", "test")}
    name = _folder_name(Path(common.data).stem) or "data"
    return Path("out/compare") / f"{name}-{_short_hash((given, sorted(dataset.train + dataset.test)))}"


def _plan(
    out: Path, system: str, common: dict[str, Any], own: dict[str, Any], seed: int, dataset: Dataset
) -> list[Planned]:
    """The system's run, after any run that it starts from."""
    method, name = own["method"], _folder_name(system)
    if system != method:  # other flags could give the same name
        name += f"-{_short_hash(system)}"
    # A shared --lr is the encoder's rate. NFL-PT's prompts need one that is a hundred times as high.
    given = {k: v for k, v in common.items() if is_used(k, method) and (k, method) != ("lr", "nfl-pt")}
    earlier = []
    if method == "dfr":
        import_extra("sklearn", "paper")
        earlier = _plan(out, "finetune", common, {"method": "finetune"}, seed, dataset)
        given |= {"run": earlier[0].folder, "model": earlier[0].settings.model}
    return [*earlier, Planned(out / name / f"seed-{seed}", make_settings(**given | own, seed=seed), dataset)]


def _judged(folder: Path, datasets: Sequence[Dataset], leanings: Leanings, runtime: Runtime) -> list[dict[str, Any]]:
    """A run's figures on each test file."""
    model, figures = TextClassifier.of(open_run(folder), runtime), []
    for dataset in datasets:
        test = dataset.limited(model.settings.limit, model.settings.seed).test
        logits = model.logits([example.text for example in test], "testing")
        figures.append(judge(model.labels, model.settings, test, logits, leanings))
    return figures
