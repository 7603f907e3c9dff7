"""--debias: what to cancel, and how. It is not in the paper. In every way, the trained model needs no preprocessing.

edit        For a part of the text: it is moved to random rows.
subsample   For a theme or a whole column whose groups all have every label. balancing.py also has reweight and dro.
expert      For anything else: a product of experts (Clark et al. 2019).
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch

from nflkit.data import Example, Rows
from nflkit.errors import UserError
from nflkit.features import editing
from nflkit.features.expert import expert_logits, inputs_of
from nflkit.features.features import Feature, parse_feature, sides_of
from nflkit.models.checkpoint import Pretrained
from nflkit.runtime import Runtime
from nflkit.settings import Settings, for_rows
from nflkit.tables.datasets import Dataset
from nflkit.terminal import log
from nflkit.thresholds import ENOUGH_ROWS, USUALLY
from nflkit.training.balancing import Cells, equal_draws, groups_of
from nflkit.training.rows import tokenise

_BY_GROUPS = {"subsample": "subsampling its groups", "reweight": "reweighting its groups", "dro": "group DRO"}
_DESCRIBED = _BY_GROUPS | {"expert": "a product of experts", "edit": "moving it to random rows"}
_FEWEST_STEPS, _SMALLEST_BATCH = 100, 8  # a balanced sample can be so small that it needs smaller batches


def cancel(
    train_rows: Rows, validation_rows: Rows, dataset: Dataset, base: Pretrained, settings: Settings, runtime: Runtime
) -> tuple[Rows, Rows, Settings]:
    """The rows as training should see them, and the settings with what is cancelled. A user's validation rows stay."""
    examples = [*train_rows.examples, *([] if dataset.validation else validation_rows.examples)]
    sides, count = sides_of(examples, dataset.sides, dataset.labels), len(train_rows.examples)
    if settings.debias_by == "dro" and (runtime.processes.count > 1 or settings.run):
        raise UserError("--debias-by dro does not work with torchrun or --method dfr: use subsample")
    if (ways := settings.cancelled) is None:  # a stopped run keeps its choice, whatever a later audit would say
        ways = runtime.processes.on_first(lambda: choose(examples, dataset, base, settings))
    parts = ", ".join(f"{spelling} (by {_DESCRIBED[way]})" for spelling, way in ways.items())
    log.info(f"cancelling: {parts}" if parts else "the audit judges nothing a shortcut, so nothing is cancelled")
    if settings.debias == ("auto",) and not dataset.production:
        log.info(
            "the audit saw only the training rows, without any held out for testing: --production shows it far more"
        )
    settings = replace(settings, cancelled=ways)

    def features(*wanted: str) -> list[Feature]:
        return [parse_feature(spelling, sides) for spelling, way in ways.items() if way in wanted]

    labels, edited = [example.label for example in examples], examples
    groups, sources = groups_of(features(*_BY_GROUPS), examples)
    if groups and len(examples) > count:
        held_out = Cells(groups[count:], labels[count:])
        if min(held_out.sizes, default=0) * len(held_out.sizes) < ENOUGH_ROWS:
            log.info(
                "too few rows break the tie to spare some for validation: all are learnt, and the last epoch is kept"
            )
            count = len(examples)
    for feature in features("edit"):
        texts = editing.deal_anew(feature, edited, settings.seed)
        edited = [replace(example, text=text) for example, text in zip(edited, texts, strict=True)]
    train_rows, held_out_rows = tokenise(base, settings, edited[:count], edited[count:], warn=False)
    if experts := features("expert"):
        offsets = expert_logits(inputs_of(experts, examples), torch.tensor(labels), slice(count), len(dataset.labels))
        train_rows = train_rows._replace(offsets=offsets[:count])
        held_out_rows = held_out_rows._replace(offsets=offsets[count:])
    if groups:
        if len(examples) > count:
            held_out_rows.weights.mul_(held_out.weights())
        train_rows, settings = _balanced(train_rows, Cells(groups[:count], labels[:count]), sources, base, settings)
    return train_rows, validation_rows if dataset.validation else held_out_rows, settings


def choose(examples: Sequence[Example], dataset: Dataset, base: Pretrained, settings: Settings) -> dict[str, str]:
    """Each feature to cancel, with its way."""
    spellings, asked = settings.debias, settings.debias_by
    if spellings == ("auto",):
        from nflkit.shortcuts.findings import audit_for_training  # nothing else in a training needs the audit

        spellings, questions = map(tuple, audit_for_training(examples, dataset, base))
        if questions and not any(spelling.startswith("theme:") for spelling in spellings):
            log.warning(
                f"{' and '.join(questions[:4])} may be what the labels mean, and stays. If not, name it with --debias"
            )
    sides, features = sides_of(examples, dataset.sides, dataset.labels), []
    for feature in (parse_feature(spelling, sides) for spelling in dict.fromkeys(spellings)):
        if any(map(any, feature.parts(examples).values())):
            features.append(feature)
        else:
            log.warning(f"--debias: {feature.spelling!r} never occurs in the training rows")
    if spellings and not features:
        raise UserError(f"--debias: {spellings[0]!r} never occurs in the training rows: choose a feature that does")
    if asked == "edit" and (outside := [feature for feature in features if not feature.is_in_text]):
        raise UserError(f"--debias-by edit: {outside[0].spelling} is not a part of the text: choose another way")

    ways = {feature: asked or ("edit" if feature.is_in_text else "expert") for feature in features}
    labels = [example.label for example in examples]
    of_sources = [f for f in features if f.kind == "theme" or (f.kind == "column" and f.has_values)]
    grouped = features if asked in _BY_GROUPS else [] if asked else of_sources
    if grouped:
        cells = Cells(groups_of(grouped, examples)[0], labels)
        if asked and cells.labels != set(labels):
            raise _nothing_to_learn(grouped)
        if asked or (cells.strays < (1 - USUALLY) * len(labels) and sum(cells.sizes) >= ENOUGH_ROWS):
            ways |= dict.fromkeys(grouped, "reweight" if settings.run else asked or "subsample")  # DFR has no epochs
        else:
            log.warning(
                f"too few rows break the tie to balance the groups: {cells.strays:,} of {len(labels):,} are in groups"
                " that lack a label. Another way is taken, which cancels less: add such rows"
            )
    if experts := [feature for feature, way in ways.items() if way == "expert" and not feature.is_in_text]:
        logits = expert_logits(inputs_of(experts, examples), torch.tensor(labels), slice(None), len(dataset.labels))
        if logits.argmax(1).tolist() == labels:
            raise _nothing_to_learn(experts)
    return {feature.spelling: way for feature, way in ways.items()}


def _nothing_to_learn(features: Sequence[Feature]) -> UserError:
    return UserError(
        f"--debias: {' with '.join(feature.spelling for feature in features)} gives the label away,"
        " so nothing would be left to learn: add rows that break the tie"
    )


def _balanced(
    rows: Rows, cells: Cells, sources: list[Feature], base: Pretrained, settings: Settings
) -> tuple[Rows, Settings]:
    ways, seed = (settings.cancelled or {}).values(), settings.seed
    if "dro" in ways:
        cell_of = torch.zeros_like(rows.labels)
        for cell, indices in enumerate(cells.every):
            cell_of[indices] = cell
        by_epoch = [equal_draws(cells.every, seed, f"epoch {epoch}") for epoch in range(settings.epochs)]
        return rows._replace(cells=cell_of, by_epoch=by_epoch), settings
    kept = sum(map(len, cells.rows)) if "reweight" in ways else sum(cells.sizes)
    note = f"balancing keeps {kept:,} of the {cells.count:,} training rows"
    log.log(logging.WARNING if 2 * kept < cells.count else logging.INFO, note)
    if "reweight" in ways:
        return rows._replace(weights=rows.weights * cells.weights()), settings

    settings = for_rows(settings, kept)
    if "batch_size" not in settings.given and settings.preset == "practical":
        size = min(settings.batch_size, max(_SMALLEST_BATCH, settings.epochs * kept // _FEWEST_STEPS))
        settings = replace(settings, batch_size=size)
    # The few rows that break the tie are in every sample. If only they recurred, they would be learnt by heart, and
    # the others would teach the tie. So the sample stays the same, unless its texts change as words are swapped.
    if not sources:
        return rows._replace(by_epoch=[cells.sample(seed, "epoch 0")] * settings.epochs), settings
    chosen, swapped = [], []
    for epoch in range(settings.epochs):
        sample = cells.sample(seed, f"epoch {epoch}")
        texts = editing.swap_themes(sources, [rows.examples[i].text for i in sample], seed, f"swap {epoch}")
        swapped += [replace(rows.examples[i], text=text) for i, text in zip(sample, texts, strict=True)]
        chosen += sample
    tokens = tokenise(base, settings, swapped, warn=False)[0].tokens
    by_epoch = [list(range(start, start + kept)) for start in range(0, len(chosen), kept)]
    return Rows(tokens, rows.labels[chosen], rows.weights[chosen], rows.offsets[chosen], by_epoch), settings
