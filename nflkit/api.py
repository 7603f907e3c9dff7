"""The Python front door. Data may be a path, a data set's name, a pair of lists, a dict of columns or a DataFrame."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from nflkit import audit
from nflkit.comparing.finished_runs import evaluate_runs
from nflkit.comparing.results import Comparison, Evaluation
from nflkit.comparing.systems import compare_systems
from nflkit.errors import UserError
from nflkit.flags import as_settings, take_runtime
from nflkit.models.checkpoint import open_model
from nflkit.neighbors import Analysis
from nflkit.runs import Run, as_run, open_run
from nflkit.runtime import Runtime
from nflkit.settings import DEFAULT_MODEL, FILE_SETTINGS, SEEDS, converted, reading
from nflkit.tables.in_memory import as_source, as_sources
from nflkit.text import clean_text
from nflkit.train import train


def fit(
    data: Any = None, labels: Any = None, *, out: str | Path | None = None, resume: bool = False, **flags: Any
) -> Run:
    """Train a classifier, as train.py does. Its flags are keywords, with `lam` for `--lambda`.

    The method is "finetune" unless you give another. For your own data, add debias="auto" and `production`.
    """
    runtime, given = take_runtime(flags), _with_sources(data, labels, flags)
    with _own_random_state(runtime):
        folder, _ = train(as_settings(given, out if resume else None, "finetune"), out, runtime, resume)
    return open_run(folder)


def compare(
    data: Any,
    labels: Any = None,
    *,
    systems: str | Sequence[str] | None = None,
    seeds: int | Sequence[int] = SEEDS,
    out: str | Path | None = None,
    report: str | Path | None = None,
    **flags: Any,
) -> Comparison:
    """Train and judge several systems, as compare.py does. `test` is one set of rows, or a list of paths or tables."""
    systems = None if systems is None else converted("systems", systems, tuple[str, ...])
    runtime, seeds = take_runtime(flags), list(seeds) if isinstance(seeds, Iterable) else [seeds]
    with _own_random_state(runtime):
        return compare_systems(_with_sources(data, labels, flags), systems, seeds, out, runtime, report)


def evaluate(
    run: Run | str | Path,
    data: Any,
    labels: Any = None,
    *,
    threshold: str | None = None,
    report: str | Path | None = None,
    **flags: Any,
) -> Evaluation:
    """A run's figures on labelled rows, as `predict.py --evaluate --json` has them."""
    runtime = take_runtime(flags)
    _only(flags, "watch")
    return evaluate_runs([as_run(run)], reading(data=as_source(data, labels), **flags), runtime, threshold, report)[0]


def find_shortcuts(
    data: Any,
    labels: Any = None,
    *,
    run: Run | str | Path | None = None,
    classifier: Callable[[list[Any]], Any] | str | Path | None = None,
    top: int = 20,
    min_count: int = 5,
    ignore_column: str | Sequence[str] = (),
    report: str | Path | None = None,
    **flags: Any,
) -> list[dict[str, Any]]:
    """The most suspect features of labelled texts, as `audit.py --json` has them. Its flags are keywords.

    With `run` or `classifier`, they are those that this model relies on. `classifier` is what --classifier takes, or a
    function from a list of texts to their probabilities: for each text, a list in the labels' order or a dict by label.
    """
    if run and classifier:
        raise UserError("give either run or classifier, not both")
    runtime = take_runtime(flags)
    _only(flags, "production", "model", "plant", "seed")
    top, min_count = converted("top", top, int), converted("min_count", min_count, int)
    ignored = converted("ignore_column", ignore_column, tuple[str, ...])
    settings = reading(**_with_sources(data, labels, flags))
    return audit.examine(settings, runtime, run, classifier, top, min_count, ignored, report)[0]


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


def _with_sources(data: Any, labels: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that are given, with the data, and with every set of rows as a path or a table."""
    rows = {name: as_sources(flags.get(name), name != "production") for name in ("test", "validation", "production")}
    return {
        name: value for name, value in (flags | rows | {"data": as_source(data, labels)}).items() if value is not None
    }


def _only(flags: dict[str, Any], *names: str) -> None:
    if unknown := sorted(set(flags) - {*names, *FILE_SETTINGS}):
        raise UserError(f"there is no option {unknown[0]!r}: the options are the script's flags, such as text_column")


def _own_random_state(runtime: Runtime) -> AbstractContextManager[None]:
    """Training sets the seed, and the caller's random state should stay."""
    return torch.random.fork_rng(range(torch.cuda.device_count()) if runtime.device.type == "cuda" else [])
