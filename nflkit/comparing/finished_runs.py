"""Judging finished runs on a labelled file, as `predict.py --evaluate` does."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nflkit.comparing.ranking import Result
from nflkit.comparing.results import Evaluation, judged, write_report
from nflkit.data import Example
from nflkit.errors import UserError
from nflkit.models.tokenization import warn_of_unread
from nflkit.reports import pages
from nflkit.runs import Run
from nflkit.runs.prediction import TextClassifier, parse_threshold
from nflkit.runtime import Runtime
from nflkit.settings import Settings
from nflkit.tables import splits
from nflkit.tables.datasets import DEFAULT_PLANTS, Dataset, check_pairs, load_examples, parse_plants
from nflkit.tables.table import Held, open_as_trained
from nflkit.terminal import log
from nflkit.training.evaluation import Examiner


def evaluate_runs(
    runs: Sequence[Run],
    form: Settings,
    runtime: Runtime,
    threshold: str | None = None,
    report: str | Path | None = None,
) -> list[Evaluation]:
    """Each run on the rows of `form.data` that none of them learnt from, with its own features and `form.watch`."""
    if report:
        pages.check_target(Path(report))
    remembered = [run.remembered() for run in runs]
    for run in (run for run, one in zip(runs, remembered, strict=True) if not one.texts):
        log.warning(f"{run.folder} does not say which texts it learnt: make sure that none is here")
    seen = {text for one in remembered for text in one.texts}
    # All runs get the same rows for a feature, and a page has the groups of all their features.
    ties = {feature: labels for one in reversed(remembered) for feature, labels in one.favoured.items()}
    planted = [plant.word for run in runs for plant in parse_plants(run.settings, run.labels)]
    named = [spelling for run in runs for spelling in (*run.settings.watch, *(run.settings.cancelled or ()))]
    if len({run.sides for run in runs}) > 1:
        named = [spelling for spelling in named if not spelling.startswith(("side:", "pair:"))]
    if form.data not in DEFAULT_PLANTS:  # it is opened only once, as it may be a pipe
        form = replace(form, data=Held.of(open_as_trained(form.data, form, runs[0].settings)[0], form.data))

    found, names = [], [_name(run) for run in runs]
    for run, own, name in zip(runs, remembered, names, strict=True):
        if not (test := splits.unseen(_test_rows(run, form, runs[0].settings.seed), seen, f"rows of {form.data}")):
            raise UserError(f"every row of {form.data} was trained on: judge the run on other rows")
        own, least = own._replace(favoured=ties | own.favoured), parse_threshold(threshold, run.labels)
        examiner = Examiner(replace(run.settings, watch=run.settings.watch + form.watch), run.labels, run.sides, own)
        of_all = replace(run.settings, watch=(*planted, *named, *form.watch), cancelled={})
        model, unread = TextClassifier.of(run, runtime), Counter[str]()
        logits = model.logits([example.input for example in test], "testing", unread)
        warn_of_unread(unread, run.base.name, run.max_length)
        metrics = {"run": str(run.folder)} | examiner.judge(test, logits, least)
        metrics |= examiner.stress_tests(model, test, logits)
        name += f" ({'/'.join(run.folder.parts[-2:])})" if names.count(name) > 1 else ""
        figures = [judged(Examiner(of_all, run.labels, run.sides, own), test, logits, least)]
        found.append(Evaluation(metrics, Result(name, str(form.data), [run.folder], figures, set(examiner.ways))))
    if report:
        write_report(report, found)
    return found


def _name(run: Run) -> str:
    return " ".join([run.settings.method, *(["--debias", *run.settings.debias] if run.settings.debias else [])])


def _test_rows(run: Run, form: Settings, seed: int) -> list[Example]:
    """A named data set's test rows, or a file's rows by the run's own columns."""
    if form.data not in DEFAULT_PLANTS:
        return Dataset([], [], run.labels, run.sides).read(*open_as_trained(form.data, form, run.settings))
    check_pairs(False, bool(run.sides), form.data)
    return load_examples(replace(form, seed=seed), run.labels).test
