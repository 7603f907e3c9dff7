"""What train.py prints at the end: the metrics, and then the verdict with the command to try next."""

from pathlib import Path

from nflkit.reports import metrics_tables, next_commands, verdicts
from nflkit.reports.audit_sentences import own_shortcut
from nflkit.reports.blocks import Block, Command, Table, Text
from nflkit.reports.words import labels_named, percent, span
from nflkit.storage.metrics import Production, RunMetrics, SecondStage
from nflkit.storage.run import Run
from nflkit.terminal import command


def summary(run: Run) -> list[Block]:
    metrics = run.typed_metrics()
    is_planted = bool(run.recipe.plants)
    blocks = metrics_tables.describe(metrics, run, by_class=not is_planted)
    production, stage = metrics.production, metrics.second_stage
    if production and stage and production.before is not None and production.after is not None:
        blocks.append(_second_stage(production, stage))
        blocks.append(Text(_stage_verdict(run, production.before, production.after, production, stage)))
        return blocks + _after_second_stage(run, production, stage)
    if is_planted or run.recipe.sources.is_named:
        return [*blocks, Text([f"Saved in {run.folder}."]), *_after_experiment(run, metrics)]
    return [*blocks, Text(_plain_verdict(run, metrics)), *_after_first_stage(run, metrics)]


def _second_stage(production: Production, stage: SecondStage) -> Table:
    rows = [("mean recall", f"{stage.judged or production.labelled:,} labelled production rows", "old test rows")]
    for i, (when, recall) in enumerate((("before", production.before), ("after", production.after))):
        tested = stage.test_recalls[i] if production.kept or when == "before" else None
        rows.append((f"{when} the second stage", f"{percent(recall)} ({span(stage.intervals[i])})", percent(tested)))
    return Table(rows)


def _stage_verdict(run: Run, before: float, after: float, production: Production, stage: SecondStage) -> list[str]:
    earlier = run.recipe.model.start or "its first stage"
    unchanged = f"{run.folder} is the same model as {earlier}"
    if stage.given_up:
        told = [f"{unchanged}: the second stage gave up the label {labels_named(stage.given_up)}."]
    elif not production.kept:
        told = [f"{unchanged}: the second stage was worse."]
    elif stage.gain is None:
        told = [f"{run.folder} has the second stage."]
    elif after >= before:
        told = [verdicts.lead(str(run.folder), earlier, after - before, stage.gain)]
    else:
        low, high = stage.gain
        told = [verdicts.lead(earlier, str(run.folder), before - after, (-high, -low))]
        told.append("The second stage is kept, since it usually gains more than so few rows can show.")
    recall = after if production.kept else before
    told.append(
        f"Its mean recall on the labelled production rows is {recall:.1%}, by models that never learnt the row."
    )
    if stage.self_taught:
        told.append(f"It then taught itself on {stage.self_taught:,} unlabelled texts, which that does not measure.")
    told += verdicts.beside_baselines(recall, stage.baselines) + verdicts.lacking(stage.absent_labels)
    if stage.unchecked_labels and production.kept:
        told.append(
            f"Nothing shows that it still gives {labels_named(stage.unchecked_labels, 'or')}: add old rows with --data."
        )
    told += map(own_shortcut, production.own_shortcuts, stage.own_recalls)
    if stage.baselines and stage.intervals[0][1] < stage.baselines.commonest:
        told.append(
            "The first stage does worse than guessing on those rows. If they were chosen for being its mistakes, they"
            " cannot be a random sample, and none of these metrics holds in production."
        )
    return told


def _after_second_stage(run: Run, production: Production, stage: SecondStage) -> list[Block]:
    sheet = next_commands.free_sheet()
    steps: list[Block] = [Command("To gain more, label more rows:", next_commands.draw_sheet(run.recipe, sheet, run))]
    if stage.given_up:
        steps = [Text([f"Label some production rows of {labels_named(stage.given_up)}, and train again."])]
    elif next_commands.draw_sheet(run.recipe, sheet, run):
        steps.append(Command("And then go on:", command("train", "--from", run.folder, "--production", sheet)))
    recall = production.after if production.kept else production.before
    is_of_use = not stage.baselines or (recall or 0) > stage.baselines.commonest
    return [*steps, _use(run)] if is_of_use else steps


def _plain_verdict(run: Run, metrics: RunMetrics) -> list[str]:
    if metrics.mean_recall is None:
        return [f"Saved in {run.folder}."]
    interval = span(metrics.intervals["mean_recall"])
    told = [f"{run.folder} has a mean recall of {metrics.mean_recall:.1%} (95% interval: {interval}) on the test rows."]
    absent = [label for label, one in metrics.per_class.items() if not one.count]
    return told + verdicts.beside_baselines(metrics.mean_recall, metrics.baselines) + verdicts.lacking(absent)


def _after_first_stage(run: Run, metrics: RunMetrics) -> list[Block]:
    if metrics.baselines and metrics.mean_recall is not None and metrics.mean_recall <= metrics.baselines.commonest:
        return [Text(["Check its labels, and try more rows, more --epochs or another --model."])]
    sheet = next_commands.free_sheet()
    advice = "To learn how it does in production, and to gain there, label 100 of those texts:"
    if not run.recipe.sources.production:
        return [
            Text(["Test rows say little of production: label 100 texts from there, with audit.py --to-label."]),
            _use(run),
        ]
    if not (draw := next_commands.draw_sheet(run.recipe, sheet, run)):
        return [_use(run)]
    return [
        Command(advice, draw),
        Command("And then go on:", command("train", "--from", run.folder, "--production", sheet)),
    ]


def _use(run: Run) -> Command:
    if run.why_not_exportable():
        return Command("To label a text:", _label_a_text(run, "Your text here"))
    return Command("To ship it:", command("predict", "--run", run.folder, "--export", f"{Path(run.folder).name}-model"))


def _label_a_text(run: Run, text: str) -> str:
    return command("predict", "--run", run.folder, text, *(["Its second text"] if run.sides else []))


def _after_experiment(run: Run, metrics: RunMetrics) -> list[Block]:
    recipe = run.recipe
    words = [word for word in dict.fromkeys(group.word or "" for group in metrics.groups) if word.isalnum()]
    if not run.trains_encoder:  # no word has moved, so there are no new neighbors to see
        first = Command("To label a text:", _label_a_text(run, "Your text here"))
    elif words:
        first = Command("To see where the words moved:", command("neighbors", "--run", run.folder, "--token", *words))
    else:
        first = Command("To look for words that moved:", command("neighbors", "--run", run.folder, "--detect"))
    if run.method == "finetune" and not recipe.shortcuts.debias and not recipe.shortcuts.unbiased:
        return [first, Command("To compare with NFL:", next_commands.train_again(run, "--method", "nfl-cp"))]
    # The paper's baseline is the authors' recipe. With nothing planted, the fair one is the run's own preset.
    preset = ["--preset", "paper"] if recipe.plants or recipe.preset == "paper" else []
    return [
        first,
        Command("To compare with plain fine-tuning:", next_commands.train_again(run, "--method", "finetune", *preset)),
    ]
