"""One training from start to end. It is the reference's experiment, for a user's files and with all of the flags."""

from dataclasses import replace
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from nflkit import train
from nflkit.errors import UserError
from nflkit.judging.examiner import Examiner, add_related, warn_of_unpredicted
from nflkit.models.checkpoint import Pretrained, open_model
from nflkit.models.tokenization import warn_of_unread
from nflkit.nfl import Classifier
from nflkit.recipe import Recipe, variant_of
from nflkit.reports import check_sentences
from nflkit.rows.dataset import Dataset, Earlier
from nflkit.rows.planting import parse_plants
from nflkit.rows.roles import Roles, assign
from nflkit.rows.row import Row
from nflkit.rows.sources import Tables
from nflkit.runtime import Runtime
from nflkit.storage.memory import Memory
from nflkit.storage.metrics import Production, RunMetrics
from nflkit.storage.prediction import TextClassifier
from nflkit.storage.run import new_classifier
from nflkit.terminal import log
from nflkit.training import debiasing, dfr, preparation, resumable, second_stage, two_stages
from nflkit.training.learner import Learner
from nflkit.training.rows import Rows, Tokeniser
from nflkit.training.run_folder import RunFolder, open_folder
from nflkit.training.saved_state import Position


def run_training(
    asked: Recipe, out: str | Path | None, runtime: Runtime, resume: bool = False, tables: Tables | None = None
) -> Path:
    """Gives the run's folder."""
    with open_folder(asked, out, resume, runtime) as folder:
        inherited = folder.parent.memory() if folder.parent else Memory()
        loaded, base = _load(folder, inherited, tables or Tables())
        dataset = loaded.dataset
        if folder.begin(dataset, base):
            return folder.path
        log.info(f"{folder.recipe.method} on {runtime}")

        examples = preparation.examples_of(dataset, folder.recipe)
        roles = assign(dataset, examples, folder.recipe.hyper.seed, picks_epoch=not folder.parent)
        folds = _check_roles(roles, dataset, folder)
        if folder.recipe.shortcuts.debias and examples:
            _plan_debiasing(folder, loaded, roles, base)

        tokenise = Tokeniser(base, _max_length(folder.recipe, base), bool(folder.recipe.weighting.class_weights))
        if folder.recipe.debiased and examples:
            rows, validation, folder.recipe = debiasing.debiased_rows(roles, dataset, folder.recipe, tokenise, runtime)
        else:
            rows, validation = tokenise(roles.training), tokenise(roles.validation)
        test = tokenise(roles.test.leading)
        warn_of_unread(tokenise.unread, base.name, tokenise.max_length)
        memory = preparation.remember(examples, dataset, folder.recipe) if examples else inherited

        model, metrics = _first_stage(folder, base, rows, validation, len(dataset.labels))
        if folds:
            learner = Learner(model, rows, len(dataset.labels), folder.recipe.hyper, tokenise, runtime)
            try:
                taught = second_stage.teach(learner, folds, roles, dataset, memory, test)
            except KeyboardInterrupt as stop:
                raise KeyboardInterrupt("stopped in the second stage: add --resume to take it again") from stop
            metrics.production = taught.production
            metrics.second_stage = taught.details
            logits = taught.test_logits
            counted = roles.taught if examples else folds.judged
            memory = replace(preparation.with_counts_of(memory, counted, dataset), production=taught.logits)
        else:
            metrics.production = Production(len(roles.taught), None, None, kept=False) if roles.taught else None
            logits = runtime.map_texts(model.eval(), test.tokens, "testing")
        if metrics.production and folder.recipe.sources.earlier_production:
            metrics.production.labelled = _labelled_in_own_files(roles.taught, dataset, folder.recipe)

        learnt = [*examples, *roles.validation, *(roles.taught if folds else ())]
        known = {(one.exact, one.groups) for one in inherited.fingerprints if one.sides}
        new_prints = [row.fingerprint for row in learnt if (row.fingerprint.exact, row.fingerprint.groups) not in known]
        memory = replace(memory, fingerprints=[*inherited.fingerprints, *new_prints])
        memory.knows_all_rows = inherited.knows_all_rows
        trained = TextClassifier("the model", model.eval(), base, dataset.labels, tokenise.max_length, runtime)
        metrics = _tested(metrics, trained, logits, roles, dataset, memory, folder.recipe)
        folder.save(base, model, memory, metrics)
        return folder.path


def _max_length(recipe: Recipe, base: Pretrained) -> int:
    return train.max_length_for(base, recipe.hyper.max_length)


def _load(folder: RunFolder, inherited: Memory, tables: Tables) -> tuple[preparation.Loaded, Pretrained]:
    """The rows and the pretrained model. The folder's recipe gets the defaults that depend on those."""
    recipe = folder.recipe
    parent = folder.parent
    earlier = parent.as_earlier(inherited) if parent else Earlier(folder.saved.labels if folder.saved else None)
    # A classifier from elsewhere may have learnt any row of its training file, so none of those can test it.
    may_draw_test = inherited.knows_all_rows or recipe.method == "dfr"
    loaded = preparation.load(recipe, tables, earlier, may_draw_test)
    if parent:
        parent.check_pairs(bool(loaded.dataset.task.sides), "--data")
        loaded = loaded._replace(dataset=replace(loaded.dataset, validation=[]))  # there is no epoch to pick
    if not inherited.knows_all_rows and parent and parent.record.data_hash != loaded.dataset.digest:
        log.warning(
            f"{parent.folder} does not say which rows it learnt: make sure that it never saw those that judge it"
        )

    revision = folder.saved.revision if folder.saved else None
    base = parent.base if parent else open_model(recipe.model.model, revision, recipe.model.ignored_tokenizer_options)
    recipe = recipe.changed(plant=recipe.plants if loaded.dataset.train else (), max_length=_max_length(recipe, base))
    folder.recipe = recipe if recipe.model.start else recipe.for_rows(len(loaded.dataset.train))
    return loaded, base


def _check_roles(roles: Roles, dataset: Dataset, folder: RunFolder) -> second_stage.Folds | None:
    """Gives the folds of the second stage, if there is to be one."""
    recipe = folder.recipe
    if not roles.test.leading and not folder.saved and not recipe.model.start:
        raise UserError("every test row is a training row: give other rows, or leave out --test")
    folds = second_stage.folds_of(roles, recipe.hyper.seed) if recipe.method != "dfr" else None
    if recipe.model.start and not folds:
        raise UserError(f"--from {second_stage.why_none(roles)}: draw more to label with audit.py --to-label")
    if roles.taught and recipe.method == "dfr":
        log.warning("dfr has no second stage, and is not judged on production rows, which its run may have learnt")
    elif roles.taught and not folds:
        log.warning(f"there is no second stage: it {second_stage.why_none(roles)}")
    elif dataset.production and not roles.taught and recipe.shortcuts.debias != ("auto",):
        log.warning("the texts of --production have no labels: draw some to label with audit.py --to-label")
    return folds


def _plan_debiasing(folder: RunFolder, loaded: preparation.Loaded, roles: Roles, base: Pretrained) -> None:
    recipe = folder.recipe
    runtime = folder.runtime
    dataset = loaded.dataset
    if recipe.shortcuts.debias_by == "dro" and (runtime.processes > 1 or recipe.method == "dfr"):
        raise UserError("--debias-by dro does not work with torchrun or --method dfr: use subsample")

    def choose() -> debiasing.Plan:
        spellings = list(recipe.shortcuts.debias)
        if spellings == ["auto"]:
            rows = preparation.planted(loaded.audited, recipe, dataset.labels)
            spellings, questions = debiasing.audited(rows, dataset, base, runtime)
            if questions:
                log.warning(
                    f"{' and '.join(questions[:4])} may be what the labels mean, and stays: else name it with --debias"
                )
        examples = [*roles.training, *([] if roles.has_own_validation else roles.validation)]
        return debiasing.plan(spellings, examples, dataset, recipe, runtime)

    if recipe.debiased is None:  # a stopped run keeps its plan, whatever a later audit would say
        folder.recipe = replace(recipe, debiased=runtime.on_first(choose))
    if folder.recipe.debiased or recipe.debiased is None:
        log.info(check_sentences.debiasing(folder.recipe.debiased or {}))


def _first_stage(
    folder: RunFolder, base: Pretrained, rows: Rows, validation: Rows, classes: int
) -> tuple[Classifier, RunMetrics]:
    """The model before the second stage, and what its training gave."""
    recipe = folder.recipe
    torch.manual_seed(recipe.hyper.seed)
    if folder.parent and recipe.model.start:
        folder.save_state(Position(0, [], 0.0), {})  # so that --resume finds the settings
        earlier = folder.parent.classifier(recipe.hyper.dropout)
        if variant_of(recipe.method) == variant_of(folder.parent.method):
            return earlier, RunMetrics()
        return Classifier(earlier.encoder, classes, variant_of(recipe.method), head=earlier.head), RunMetrics()

    model = new_classifier(base, recipe, classes)
    if folder.parent:
        return model, RunMetrics(dfr_c=dfr.fit(model, rows, folder.parent, recipe.hyper.seed, folder.runtime))
    if recipe.method == "jtt":
        progress = two_stages.jtt(model, rows, validation, folder, base)
    elif recipe.method == "afr":
        progress = two_stages.afr(model, rows, validation, folder, base)
    else:
        progress = resumable.fit(model, rows, validation, recipe.hyper, folder, base)
    metrics = RunMetrics(history=progress.history, best_epoch=progress.best_epoch)
    if folder.record.first_errors is not None:
        metrics.jtt_errors = len(folder.record.first_errors)
    return model, metrics


def _labelled_in_own_files(taught: list[Row], dataset: Dataset, recipe: Recipe) -> int:
    earlier = recipe.sources.earlier_production
    files = [file for file in dataset.production_files if file.table.name not in earlier]
    return min(len(taught), len({row.input for file in files for row in file.rows if row.label >= 0}))


def _tested(
    trained: RunMetrics,
    model: TextClassifier,
    logits: Tensor,
    roles: Roles,
    dataset: Dataset,
    memory: Memory,
    recipe: Recipe,
) -> RunMetrics:
    """The training's own metrics, with those of the test rows (section 5.2), in which nothing was planted."""
    debiased = recipe.debiased or {}
    trained = msgspec.structs.replace(trained, cancelled=list(debiased), related_rows=roles.test.related_count)
    if not roles.test.leading:
        return trained
    plants = parse_plants(recipe.plants, dataset.labels)
    watch = recipe.shortcuts.watch
    examiner = Examiner(dataset.labels, dataset.task.sides, memory, plants, watch, list(debiased), recipe.hyper.seed)
    judged = examiner.judge(roles.test.leading, logits)
    warn_of_unpredicted(judged, model.name)
    found = judged.metrics
    found.stress, signs = examiner.stress_tests(model, judged)
    found.checks = check_sentences.checks(signs, debiased)
    add_related(found, roles.test, model)
    return msgspec.structs.replace(trained, **msgspec.structs.asdict(found))
