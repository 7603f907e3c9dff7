"""A comparison: several systems, each trained with several seeds, and all judged on the same groups of test rows."""

import hashlib
import logging
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import torch

from nflkit import data
from nflkit.comparing.ranking import Result, verdict
from nflkit.comparing.results import Comparison, judged
from nflkit.comparing.series import train_all
from nflkit.errors import UserError, import_extra
from nflkit.features.features import parse_feature, sides_of
from nflkit.flags import training_parser
from nflkit.models.checkpoint import open_model
from nflkit.models.tokenization import warn_of_unread
from nflkit.reports import pages
from nflkit.runs import open_run
from nflkit.runs.prediction import TextClassifier
from nflkit.runtime import Runtime
from nflkit.settings import DATA_SETTINGS, FILE_SETTINGS, METHODS, Settings, each, flag, is_used, make_settings, reading
from nflkit.shortcuts.findings import audit_for_training
from nflkit.tables import splits
from nflkit.tables.datasets import DEFAULT_PLANTS, Dataset, limited, load_dataset, parse_plants
from nflkit.tables.production import open_production
from nflkit.tables.table import Held, open_table
from nflkit.terminal import log
from nflkit.training import cancelling, rows
from nflkit.training.evaluation import Examiner, remember
from nflkit.training.run_folder import check_same_command

SYSTEMS = ("finetune", "nfl-cp", "finetune --debias auto")
PRODUCTION = "labelled production rows"
_OF_ONE_SYSTEM = ("method", "debias", "debias_by", "unbiased", "fraction", "run", "seed")
_OF_ALL_SYSTEMS = (*DATA_SETTINGS, *FILE_SETTINGS, "seed", "out", "resume", "run", "device", "precision", "cuda_graphs")
_DOUBT = (
    "The audit cannot judge {}. If the labels do not mean that, every system here may follow it: give it to --watch,"
)
_DOUBT += " and to a system's --debias."

Tests = dict[str, list[data.Example]]  # the rows of each test file, by its name


def compare_systems(
    flags: dict[str, Any],
    systems: Sequence[str] | None,
    seeds: Sequence[int],
    out: str | Path | None,
    runtime: Runtime,
    report: str | Path | None = None,
) -> Comparison:
    """`flags` has the settings that all systems share, and the features to watch."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError("a comparison runs in one process: leave out torchrun")
    if own := [name for name in flags if name in _OF_ONE_SYSTEM]:
        cure = "give --seeds" if own[0] == "seed" else 'put it inside one, as in --systems "finetune --debias auto"'
        raise UserError(f"{flag(own[0])} cannot be the same for all systems: {cure}")
    if not seeds or (systems is not None and not systems):
        raise UserError("a comparison needs at least one seed and one system")
    if report:
        pages.check_target(Path(report))
    seeds = list(dict.fromkeys(reading(seed=seed).seed for seed in seeds))
    own_flags = {" ".join(system.split()): parse_system(system) for system in systems or SYSTEMS}
    with _each_note_once():
        common = _with_files_held(reading(**flags))
        datasets = {seed: load_dataset(replace(common, seed=seed)) for seed in seeds}
        tests = {seed: _test_rows(dataset, replace(common, seed=seed)) for seed, dataset in datasets.items()}
        first = datasets[seeds[0]]
        if first.labelled_production and any(own["method"] == "dfr" for own in own_flags.values()):
            raise UserError("dfr cannot be judged on labelled production rows, which its encoder learns: leave it out")
        examples, watch, doubt = data.plant(first.train, parse_plants(common, first.labels), seeds[0]), common.watch, ""
        if not watch:
            named = [spelling for own in own_flags.values() for spelling in own.get("debias", ()) if spelling != "auto"]
            shortcuts, questions = audit_for_training(examples, first, open_model(common.model))
            if questions and not any(
                s in questions or s.startswith(("theme:", "column:")) for s in (*shortcuts, *named)
            ):
                doubt = _DOUBT.format(" and ".join(questions[:4]))
            log.info(f"the audit's shortcuts, which give the groups: {', '.join(shortcuts) or 'none'}")
            watch = (*shortcuts, *named)
            if not watch and systems is None:
                del own_flags[SYSTEMS[-1]]  # with nothing to cancel, it would only repeat fine-tuning
        sides = sides_of(examples, first.sides, first.labels)
        if absent := [spelling for spelling in watch if not any(parse_feature(spelling, sides).holds(examples))]:
            raise UserError(f"{absent[0][:40]!r} never occurs in the training rows: check its spelling")
        remembered = remember(examples, first, replace(common, watch=watch))

        # The runs depend neither on --watch nor on any test file but the first, so changing those trains nothing anew.
        shared = {name: getattr(common, name) for name in common.given - {"method", "watch", "test"}}
        shared["test"] = next((test for test in each(common.test) if test in tests[seeds[0]]), None)
        out = Path(out) if out is not None else _default_folder(shared, load_dataset(reading(**shared)))
        plans = {(system, s): _plan(out, system, shared, own, s) for system, own in own_flags.items() for s in seeds}
        planned = {folder: settings for runs in plans.values() for folder, settings in runs.items()}
        for folder, settings in planned.items():  # refuse now what a run would refuse only in its turn
            check_same_command(folder, settings)
            rows.with_defaults(settings, first, base := open_model(settings.model))
            if settings.seed == seeds[0] and settings.debias not in ((), ("auto",)):
                cancelling.choose(examples, first, base, settings)
        train_all(planned, first, runtime)

        results = []
        for system in own_flags:
            folders, by_seed = [[*plans[system, seed]][-1] for seed in seeds], []
            for seed, folder in zip(seeds, folders, strict=True):
                examiner = Examiner(replace(common, watch=watch, seed=seed), first.labels, first.sides, remembered)
                by_seed.append(_judged(folder, examiner, tests[seed], datasets[seed], runtime))
            cancelled = set.intersection(*(set(open_run(folder).metrics["cancelled"]) for folder in folders))
            results += [Result(system, name, folders, [m[name] for m in by_seed], cancelled) for name in by_seed[0]]
    deciding = PRODUCTION if any(result.test == PRODUCTION and result.worst() for result in results) else ""
    found = verdict(results, deciding, doubt="" if deciding else doubt)
    comparison = Comparison([result for result in results if result.test], found, Path(common.data).name)
    if report:
        comparison.write_report(report)
    return comparison


def parse_system(system: str) -> dict[str, Any]:
    """The settings in a system such as "finetune --debias auto". Quotes work as in a shell, and a backslash stays."""

    def refuse(message: str) -> NoReturn:
        raise UserError(f"the system {system!r}: {message}")

    lexer, parser = shlex.shlex(system, posix=True), training_parser()
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    parser.error = refuse  # type: ignore[method-assign]
    try:
        words = list(lexer)
    except ValueError:
        refuse("a quote is not closed")
    if not words or words[0] not in METHODS:
        refuse(f"it must start with one of {', '.join(METHODS)}")
    parser.set_defaults(device=None, precision=None)
    given = parser.given(["--method", *words])
    if shared := [name for name in given if name in _OF_ALL_SYSTEMS]:
        refuse(f"{flag(shared[0])} cannot differ between systems")
    if unused := [name for name in given if not is_used(name, words[0])]:
        log.warning(f"--method {words[0]} makes no use of {', '.join(map(flag, unused))}")
    return given


@contextmanager
def _each_note_once() -> Iterator[None]:
    """Every run reads the same files, and would say the same of them."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_said = record.getMessage() in said
        said.add(record.getMessage())
        return not was_said

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def _with_files_held(settings: Settings) -> Settings:
    """Every file is opened once, since it may be a pipe. Tables in memory get numbers, as they have no names."""
    held: dict[str, Any] = {}
    for name in {"test", "validation", "production"} & settings.given:
        sources = each(getattr(settings, name))
        numbers = [f" {i + 1}" if sources.count(source) > 1 else "" for i, source in enumerate(sources)]
        tables = [(open_production if name == "production" else open_table)(source, settings) for source in sources]
        held[name] = tuple(Held.of(t, s + number) for t, s, number in zip(tables, sources, numbers, strict=True))
    if settings.data not in DEFAULT_PLANTS:
        held["data"] = Held.of(open_table(settings.data, settings), settings.data)
    return replace(settings, **held)


def _test_rows(dataset: Dataset, settings: Settings) -> Tests:
    """Each test file's rows, without those that a run may have learnt from."""
    files = {
        test: limited(dataset.read(open_table(test, settings), settings), settings) for test in each(settings.test)
    }
    seen = rows.learnt_texts(dataset.train, dataset, settings)
    files = files or {settings.data if settings.data in DEFAULT_PLANTS else "held-out rows": dataset.test}
    tests = {name: kept for name, found in files.items() if (kept := splits.unseen(found, seen, f"rows of {name}"))}
    if not tests:
        raise UserError("every test row is a training row: give other rows, or leave out --test")
    return tests


def _short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:6]


def _folder_name(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:40]


def _default_folder(shared: dict[str, Any], dataset: Dataset) -> Path:
    """The same rows and flags find their runs again, and others get a folder of their own."""
    flags = sorted((name, value) for name, value in shared.items() if name not in ("data", "test"))
    return (
        Path("out/compare")
        / f"{_folder_name(Path(shared['data']).stem) or 'data'}-{_short_hash((flags, dataset.digest))}"
    )


def _plan(out: Path, system: str, shared: dict[str, Any], own: dict[str, Any], seed: int) -> dict[Path, Settings]:
    """The system's run, after any run that it starts from."""
    method, name = own["method"], _folder_name(system)
    if system != method:  # other flags could give the same name
        name += f"-{_short_hash(system)}"
    # A shared --lr is the encoder's rate. NFL-PT's prompts need one that is a hundred times as high.
    given = {k: v for k, v in shared.items() if is_used(k, method) and (k, method) != ("lr", "nfl-pt")}
    earlier = {}
    if method == "dfr":
        import_extra("sklearn", "paper")
        earlier = _plan(out, "finetune", shared, {"method": "finetune"}, seed)
        given |= {"run": next(iter(earlier)), "model": shared.get("model")}
    return earlier | {out / name / f"seed-{seed}": make_settings(**given | own, seed=seed)}


def _judged(folder: Path, examiner: Examiner, tests: Tests, dataset: Dataset, runtime: Runtime) -> dict[str, Any]:
    """A run's figures on each test file, on their different rows together under the name "", and on production."""
    run, unread = open_run(folder), Counter[str]()
    model = TextClassifier.of(run, runtime)
    logits = {name: model.logits([row.input for row in test], "testing", unread) for name, test in tests.items()}
    warn_of_unread(unread, run.base.name, run.max_length)
    figures = {name: judged(examiner, test, logits[name]) for name, test in tests.items()}
    pairs = (pair for name, test in tests.items() for pair in zip(test, logits[name], strict=True))
    different = list({(row, *row.columns.values()): (row, scores) for row, scores in pairs}.values())
    figures[""] = judged(examiner, [row for row, _ in different], torch.stack([scores for _, scores in different]))
    if labelled := dataset.labelled_production:
        known = run.remembered().production
        figures[PRODUCTION] = judged(examiner, labelled, torch.tensor([known[splits.exactly(row)] for row in labelled]))
    return figures
