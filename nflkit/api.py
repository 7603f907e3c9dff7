"""The Python front door. Data may be a path, a data set's name, a pair of lists, a dict of columns or a DataFrame."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from nflkit.commands import audit
from nflkit.commands import compare as compare_command
from nflkit.commands.flags import take_runtime
from nflkit.comparing.results import Comparison
from nflkit.encoder import DEFAULT_MODEL
from nflkit.errors import UserError
from nflkit.keywords import given_flags, only, with_folders
from nflkit.models.checkpoint import open_model
from nflkit.neighbors import Analysis, K
from nflkit.recipe import SEEDS, checked, names_of
from nflkit.rows.sources import Tables
from nflkit.runs import Run, open_run
from nflkit.runtime import Runtime
from nflkit.storage.run import as_run
from nflkit.tables.in_memory import as_source
from nflkit.text import clean_text
from nflkit.training.pipeline import run_training
from nflkit.training.recipes import recipe_of


def fit(
    data: Any = None, labels: Any = None, *, out: str | Path | None = None, resume: bool = False, **flags: Any
) -> Run:
    """Train a classifier, as train.py does. Its flags are keywords, with `lam` for --lambda and `start` for --from.

    The method is "finetune" unless you give another.
    """
    tables = Tables()
    source = None if data is None and labels is None else as_source(data, labels)
    given = with_folders(given_flags(tables, source, flags))
    runtime = take_runtime(given)
    with _own_random_state(runtime):
        recipe = recipe_of(given, out if resume else None, "finetune")
        return open_run(run_training(recipe, out, runtime, resume, tables))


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
    tables = Tables()
    given = given_flags(tables, as_source(data, labels), flags)
    runtime = take_runtime(given)
    systems = checked("systems", systems, tuple[str, ...] | None)
    seeds = list(seeds) if isinstance(seeds, Iterable) else [seeds]
    with _own_random_state(runtime):
        return compare_command.compare(given, systems, seeds, out, report, runtime, tables)


def find_shortcuts(
    data: Any,
    labels: Any = None,
    *,
    run: Run | str | Path | None = None,
    classifier: Callable[[list[Any]], Any] | str | Path | None = None,
    **flags: Any,
) -> list[dict[str, Any]]:
    """The most suspect features of labelled texts, as `audit.py --json` has them. Its flags are keywords.

    With `run` or `classifier`, they are those that this model relies on. `classifier` is what --classifier takes, or a
    function from a list of texts to their probabilities: for each text, a list in the labels' order or a dict by label.
    """
    only(flags, "production", "model", "plant", "seed", *names_of(audit.Options))
    tables = Tables()
    given = given_flags(tables, as_source(data, labels), flags | {"run": run, "classifier": classifier})
    return audit.examine(given, take_runtime(given), tables)[0]


def find_neighbors(
    words: str | Sequence[str],
    run: Run | str | Path | None = None,
    *,
    model: str | Path | None = None,
    reference: Run | str | Path | None = None,
    k: int = K,
    device: str = "auto",
    precision: str = "auto",
) -> list[dict[str, Any]]:
    """Each word's neighbors under a pretrained model, or before and after a run, as `neighbors.py --json` has them."""
    if run and model:
        raise UserError("a run brings its own model: give model or run, not both")
    words = [clean_text(word, "words") for word in ([words] if isinstance(words, str) else words)]
    k = checked("k", k, int)
    if not words:
        return []
    subject = as_run(run) if run else open_model(str(model or DEFAULT_MODEL))
    analysis = Analysis(words, subject, Runtime(device, precision), k, as_run(reference) if reference else None)
    return [analysis.report(q) for q in range(len(words))]


def _own_random_state(runtime: Runtime) -> AbstractContextManager[None]:
    """Training sets the seed, and the caller's random state should stay."""
    return torch.random.fork_rng(range(torch.cuda.device_count()) if runtime.device.type == "cuda" else [])
