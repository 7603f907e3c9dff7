"""--debias: which features, and by which method. With every method, the trained model needs no preprocessing.

edit        For a part of the text: it is moved to random rows.
subsample   For a theme or a whole column whose groups all have every label. balancing.py also has reweight and dro.
expert      For anything else: a product of experts (Clark et al. 2019).
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from nflkit.errors import UserError
from nflkit.features import editing
from nflkit.features.expert import expert_logits, inputs_of
from nflkit.features.features import Feature, parse_feature, sides_of
from nflkit.models.checkpoint import Pretrained
from nflkit.models.embeddings import embeddings_of
from nflkit.recipe import DebiasMethod, Recipe
from nflkit.reports import audit_sentences
from nflkit.rows.dataset import Dataset
from nflkit.rows.roles import Roles
from nflkit.rows.row import Row
from nflkit.runtime import Runtime
from nflkit.shortcuts.data_audit import audit, open_questions
from nflkit.terminal import log
from nflkit.thresholds import ENOUGH_ROWS, USUALLY
from nflkit.training.balancing import Cells, equal_draws, groups_of
from nflkit.training.rows import Rows, Tokeniser, as_epochs

Plan = dict[str, DebiasMethod]  # by feature
_BY_GROUPS = ("subsample", "reweight", "dro")
_FEWEST_STEPS, _SMALLEST_BATCH = 100, 8  # a balanced sample can be so small that it needs smaller batches


def audited(rows: Sequence[Row], dataset: Dataset, base: Pretrained, runtime: Runtime) -> tuple[list[str], list[str]]:
    """The spellings of the audit's shortcuts, and of the features that it leaves to the user."""
    found = audit(rows, dataset, embeddings_of(base), runtime.alone())
    for note in audit_sentences.limits(found):
        log.warning(note)
    return [one.word for one in found.shortcuts], [one.word for one in open_questions(found.suspects)]


def plan(spellings: Sequence[str], examples: Sequence[Row], dataset: Dataset, recipe: Recipe, runtime: Runtime) -> Plan:
    """The method for each of these features."""
    asked = recipe.shortcuts.debias_by
    sides = sides_of(examples, dataset.task.sides, dataset.labels)
    features = []
    for feature in (parse_feature(spelling, sides) for spelling in dict.fromkeys(spellings)):
        if any(map(any, feature.parts(examples).values())):
            features.append(feature)
        else:
            log.warning(f"--debias: {feature.spelling!r} never occurs in the training rows")
    if spellings and not features:
        raise UserError(f"--debias: {spellings[0]!r} never occurs in the training rows: choose a feature that does")
    if asked == "edit" and (outside := [feature for feature in features if not feature.is_in_text]):
        raise UserError(f"--debias-by edit: {outside[0].spelling} is not a part of the text: choose another method")

    methods: dict[Feature, DebiasMethod] = {one: asked or ("edit" if one.is_in_text else "expert") for one in features}
    labels = [row.label for row in examples]
    if asked:
        grouped = features if asked in _BY_GROUPS else []
    else:
        grouped = [one for one in features if one.kind == "theme" or (one.kind == "column" and one.has_values)]
    if grouped:
        cells = Cells(groups_of(grouped, examples, runtime.alone())[0], labels)
        if asked and cells.labels != set(labels):
            raise _nothing_to_learn(grouped)
        if asked or (cells.strays < (1 - USUALLY) * len(labels) and sum(cells.sizes) >= ENOUGH_ROWS):
            by_groups = "reweight" if recipe.method == "dfr" else asked or "subsample"  # DFR has no epochs
            methods |= dict.fromkeys(grouped, by_groups)
        else:
            log.warning(
                f"there are too few counterexamples to balance the groups: {cells.strays:,} of {len(labels):,} rows are"
                " in groups that lack a label. A weaker method is used: add such rows"
            )
    if experts := [feature for feature, method in methods.items() if method == "expert" and not feature.is_in_text]:
        logits = expert_logits(inputs_of(experts, examples), torch.tensor(labels), slice(None), len(dataset.labels))
        if logits.argmax(1).tolist() == labels:
            raise _nothing_to_learn(experts)
    return {feature.spelling: method for feature, method in methods.items()}


def _nothing_to_learn(features: Sequence[Feature]) -> UserError:
    return UserError(
        f"--debias: {' with '.join(feature.spelling for feature in features)} gives the label away,"
        " so nothing would be left to learn: add rows where it has another label"
    )


def debiased_rows(
    roles: Roles, dataset: Dataset, recipe: Recipe, tokenise: Tokeniser, runtime: Runtime
) -> tuple[Rows, Rows, Recipe]:
    """The training and the validation rows as training should see them. A user's own validation rows stay as they are.

    A balanced sample may need more epochs and smaller batches, so this gives the recipe too.
    """
    examples = [*roles.training, *([] if roles.has_own_validation else roles.validation)]
    labels = [row.label for row in examples]
    sides = sides_of(examples, dataset.task.sides, dataset.labels)
    count = len(roles.training)

    def features(*methods: str) -> list[Feature]:
        return [parse_feature(name, sides) for name, method in (recipe.debiased or {}).items() if method in methods]

    groups, sources = groups_of(features(*_BY_GROUPS), examples, runtime.alone())
    if groups and len(examples) > count:
        held_out = Cells(groups[count:], labels[count:])
        if min(held_out.sizes, default=0) * len(held_out.sizes) < ENOUGH_ROWS:
            log.info("too few counterexamples can be spared for validation: all are learnt, and the last epoch is kept")
            count = len(examples)
    edited = examples
    for feature in features("edit"):
        texts = editing.shuffle_feature(feature, edited, recipe.hyper.seed)
        edited = [replace(row, text=text) for row, text in zip(edited, texts, strict=True)]
    rows = tokenise(edited[:count])
    validation = tokenise(edited[count:])
    if experts := features("expert"):
        offsets = expert_logits(inputs_of(experts, examples), torch.tensor(labels), slice(count), len(dataset.labels))
        rows.offsets = offsets[:count]
        validation.offsets = offsets[count:]
    if groups:
        if len(examples) > count:
            validation.weights *= held_out.weights()
        rows, recipe = _balanced(rows, Cells(groups[:count], labels[:count]), sources, recipe, tokenise)
    return rows, tokenise(roles.validation) if roles.has_own_validation else validation, recipe


def _balanced(
    rows: Rows, cells: Cells, sources: list[Feature], recipe: Recipe, tokenise: Tokeniser
) -> tuple[Rows, Recipe]:
    methods = (recipe.debiased or {}).values()
    seed = recipe.hyper.seed
    if "dro" in methods:
        cell_of = torch.zeros_like(rows.labels)
        for cell, indices in enumerate(cells.every):
            cell_of[indices] = cell
        count = sum(map(len, cells.every))
        by_epoch = [equal_draws(cells.every, count, seed, f"epoch {epoch}") for epoch in range(recipe.hyper.epochs)]
        return replace(rows, cells=cell_of, by_epoch=by_epoch), recipe
    kept = sum(map(len, cells.rows)) if "reweight" in methods else sum(cells.sizes)
    note = f"balancing keeps {kept:,} of the {cells.count:,} training rows"
    log.log(logging.WARNING if 2 * kept < cells.count else logging.INFO, note)
    if "reweight" in methods:
        return replace(rows, weights=rows.weights * cells.weights()), recipe

    recipe = recipe.for_rows(kept)
    epochs = recipe.hyper.epochs
    if "batch_size" not in recipe.given and recipe.preset == "practical":
        size = min(recipe.hyper.batch_size, max(_SMALLEST_BATCH, epochs * kept // _FEWEST_STEPS))
        recipe = recipe.changed(batch_size=size)
    # The few counterexamples are in every sample. If only they recurred, they would be learnt by heart, and the other
    # rows would teach the correlation. So the sample stays the same, unless its texts change as words are swapped.
    if not sources:
        return replace(rows, by_epoch=[cells.sample(seed, "epoch 0")] * epochs), recipe
    quietly = replace(tokenise, unread=Counter())
    samples = [rows.only(cells.sample(seed, f"epoch {epoch}")) for epoch in range(epochs)]
    for epoch, sample in enumerate(samples):
        texts = editing.swap_themes(sources, [row.text for row in sample.examples], seed, f"swap {epoch}")
        sample.tokens = quietly([replace(row, text=t) for row, t in zip(sample.examples, texts, strict=True)]).tokens
    return as_epochs(samples), recipe
