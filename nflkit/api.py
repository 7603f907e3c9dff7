"""The Python front door. Data may be a path, a data set's name, a pair of lists, a dict of columns or a DataFrame."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from nflkit.errors import UserError
from nflkit.models.checkpoint import open_model
from nflkit.neighbors import Analysis
from nflkit.runs import Run, as_run, open_run
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, FILE_SETTINGS, converted, make_settings
from nflkit.shortcuts import classifiers, findings
from nflkit.tables.datasets import FileFormat, load_dataset, load_examples, plant_specs
from nflkit.tables.in_memory import IN_MEMORY, as_source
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
    """Train a classifier, as train.py does. Its other flags are keywords, with `lam` for `--lambda`."""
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
    gpus = range(torch.cuda.device_count()) if runtime.device.type == "cuda" else []
    with torch.random.fork_rng(gpus):  # training sets the seed, and the caller's random state should stay
        folder, _ = train(made, out, runtime, resume, dataset)
    return open_run(folder)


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
    if unknown := sorted(set(file_flags) - set(FILE_SETTINGS)):
        raise UserError(f"there is no option {unknown[0]!r}: the options are audit.py's flags, such as text_column")
    top, min_count, seed = (converted(*pair, int) for pair in (("top", top), ("min_count", min_count), ("seed", seed)))
    if top < 1 or min_count < 0 or seed < 0:
        raise UserError("top must be 1 or more, and min_count and seed 0 or more")
    ignored = converted("ignore_column", ignore_column, tuple[str, ...])
    plant = None if plant is None else converted("plant", plant, tuple[str, ...])
    source = as_source(data, labels)
    dataset = load_examples(source, FileFormat(**file_flags), seed)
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
