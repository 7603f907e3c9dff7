"""The Python front door. Data may be a path, a data set's name, a pair of lists, a dict of columns or a DataFrame."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from nflkit.comparing import SEEDS, compare_systems
from nflkit.errors import UserError
from nflkit.models.checkpoint import open_model
from nflkit.neighbors import Analysis
from nflkit.predict import evaluations
from nflkit.reports.comparison import Comparison, Evaluation
from nflkit.runs import Run, as_run, open_run
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, FILE_SETTINGS, converted, make_settings
from nflkit.shortcuts import classifiers, findings
from nflkit.tables.datasets import FileFormat, load_dataset, load_examples, plant_specs
from nflkit.tables.in_memory import IN_MEMORY, as_source, is_table
from nflkit.text import clean_text
from nflkit.train import train
from nflkit.training.dfr import dfr_settings
from nflkit.training.job import file_format
from nflkit.training.run_folder import saved_record


def fit(
    data: Any = None,
    labels: Any = None,
    *,
    method: str = "nfl-cp",
    test: Any = None,
    validation: Any = None,
    out: str | Path | None = None,
    resume: bool = False,
    device: str = "auto",
    precision: str = "auto",
    **settings: Any,
) -> Run:
    """Train a classifier, as train.py does. Its other flags are keywords, with `lam` for `--lambda`.

    For your own data, start with method="finetune" and debias="auto", or let `compare` choose. The default method can
    do harm when the labels came from different sources.
    """
    sources = {"data": as_source(data, labels), "test": as_source(test), "validation": as_source(validation)}
    in_memory = [name for name, source in sources.items() if source is not None and not isinstance(source, str)]
    settings |= {name: IN_MEMORY if name in in_memory else source for name, source in sources.items() if source}
    made = dfr_settings(**settings) if method == "dfr" and "run" in settings else make_settings(method, **settings)
    runtime, dataset = Runtime(device, precision), None
    if in_memory:
        seed = open_run(made.run).settings.seed if made.run else made.seed  # DFR splits as its run did
        data, test, validation = (source or getattr(made, name) for name, source in sources.items())
        earlier = saved_record(Path(begun)) if (begun := made.run or (resume and out)) else None
        dataset = load_dataset(data, test, file_format(made, earlier), seed, validation)
    with _own_random_state(runtime):
        folder, _ = train(made, out, runtime, resume, dataset)
    return open_run(folder)


def _own_random_state(runtime: Runtime) -> AbstractContextManager[None]:
    """Training sets the seed, and the caller's random state should stay."""
    return torch.random.fork_rng(range(torch.cuda.device_count()) if runtime.device.type == "cuda" else [])


def compare(
    data: Any,
    labels: Any = None,
    *,
    test: Any = None,
    validation: Any = None,
    systems: str | Sequence[str] | None = None,
    seeds: int | Sequence[int] = SEEDS,
    out: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    cuda_graphs: bool = False,
    **settings: Any,
) -> Comparison:
    """Train and judge several systems, as compare.py does. `test` is one set of rows, or a list of paths or tables."""
    is_several = isinstance(test, list | tuple) and all(map(_is_path_or_table, test))
    tests = [as_source(one) for one in (test if is_several else [test]) if one is not None]
    systems = None if systems is None else converted("systems", systems, tuple[str, ...])
    seeds = list(seeds) if isinstance(seeds, Iterable) else [seeds]
    settings = {name: value for name, value in settings.items() if value is not None}
    source, runtime = as_source(data, labels), Runtime(device, precision, cuda_graphs)
    with _own_random_state(runtime):
        return compare_systems(source, tests, as_source(validation), systems, seeds, settings, out, runtime)


def _is_path_or_table(data: Any) -> bool:
    if isinstance(data, Mapping):  # a dict of columns, and not one row
        return not any(isinstance(value, str) for value in data.values())
    return isinstance(data, str | os.PathLike) or is_table(data)


def evaluate(
    run: Run | str | Path,
    data: Any,
    labels: Any = None,
    *,
    watch: str | Sequence[str] = (),
    device: str = "auto",
    precision: str = "auto",
    **file_flags: Any,
) -> Evaluation:
    """A run's figures on labelled rows, as `predict.py --evaluate --json` has them."""
    form, watch = _file_format(file_flags), converted("watch", watch, tuple[str, ...])
    return evaluations([as_run(run)], as_source(data, labels), form, watch, Runtime(device, precision))[0]


def _file_format(flags: dict[str, Any]) -> FileFormat:
    if unknown := sorted(set(flags) - set(FILE_SETTINGS)):
        raise UserError(f"there is no option {unknown[0]!r}: the options are the script's flags, such as text_column")
    return FileFormat(**flags)


def find_neighbors(
    words: str | Sequence[str],
    run: Run | str | Path | None = None,
    *,
    model: str | Path | None = None,
    reference: Run | str | Path | None = None,
    k: int = 100,
    device: str = "auto",
    precision: str = "auto",
) -> list[dict[str, Any]]:
    """Each word's neighbors under a pretrained model, or before and after a run, as `neighbors.py --json` has them."""
    if run and model:
        raise UserError("a run brings its own model: give model or run, not both")
    words = [clean_text(word, "words") for word in ([words] if isinstance(words, str) else words)]
    k = converted("k", k, int)
    if not words:
        return []
    subject = as_run(run) if run else open_model(str(model or DEFAULT_MODEL))
    analysis = Analysis(words, subject, Runtime(device, precision), k, as_run(reference) if reference else None)
    return [analysis.report(q) for q in range(len(words))]


def find_shortcuts(
    data: Any,
    labels: Any = None,
    *,
    run: Run | str | Path | None = None,
    classifier: Callable[[list[str]], Any] | str | Path | None = None,
    model: str | Path | None = None,
    plant: Sequence[str] | None = None,
    top: int = 20,
    min_count: int = 5,
    ignore_column: str | Sequence[str] = (),
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    **file_flags: Any,
) -> list[dict[str, Any]]:
    """The most suspect features of labelled texts, as `audit.py --json` has them.

    With `run` or `classifier`, they are those that this model relies on. `classifier` is what --classifier takes, or a
    function from a list of texts to their probabilities: for each text, a list in the labels' order or a dict by label.
    """
    if run and classifier:
        raise UserError("give either run or classifier, not both")
    form = _file_format(file_flags)
    top, min_count, seed = (converted(*pair, int) for pair in (("top", top), ("min_count", min_count), ("seed", seed)))
    if top < 1 or min_count < 0 or seed < 0:
        raise UserError("top must be 1 or more, and min_count and seed 0 or more")
    ignored = converted("ignore_column", ignore_column, tuple[str, ...])
    plant = None if plant is None else converted("plant", plant, tuple[str, ...])
    source = as_source(data, labels)
    dataset = load_examples(source, form, seed)
    dataset = findings.without_columns(dataset, ignored)
    specs = plant_specs(source if isinstance(source, str) else IN_MEMORY, plant)
    run, runtime, audited = as_run(run) if run else None, Runtime(device, precision), None
    if run:
        audited = classifiers.of_run(run, runtime)
    elif callable(classifier):
        audited = classifiers.of_function(classifier, dataset.labels, dataset.train[0].text)
    elif classifier:
        audited = classifiers.of_transformers(str(classifier), runtime)
    embeddings = findings.choose_embeddings(str(model) if model else None, run)
    return findings.audit(dataset, specs, embeddings, audited, top, min_count, seed).findings
