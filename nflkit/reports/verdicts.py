"""The verdict in words: which folder is better, by how much, beside what baselines, and what to do next."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from nflkit.intervals import Interval
from nflkit.judging.examiner import worst_group
from nflkit.judging.verdict import Outcome, Result, Verdict
from nflkit.reports.words import either, group_name, labels_named, quoted, span
from nflkit.storage.metrics import Baselines
from nflkit.thresholds import FEWEST_ROWS


def lead(ahead: str, behind: str, points: float, interval: Interval, measure: str = "mean recall") -> str:
    """The one sentence that compares two models."""
    size = f"by {100 * points:.1f} points of {measure} (95% interval: {span(interval)})"
    if interval[0] > 0:
        return f"{ahead} is better than {behind} {size}."
    if points == 0:
        return f"{ahead} and {behind} are level in {measure} (95% interval of their difference: {span(interval)})."
    return f"{ahead} is ahead of {behind} {size}, which may be chance."


def beside_baselines(recall: float, baselines: Baselines | None) -> list[str]:
    if baselines is None:
        return []
    sentence = f"Always giving the commonest label gets a mean recall of {baselines.commonest:.1%}"
    sentence += "." if baselines.words is None else f", and a bag of words {baselines.words:.1%}."
    if recall <= baselines.commonest:
        return [sentence, "So the model is no better than always giving one label: do not use it on such texts."]
    if baselines.words is not None and recall <= baselines.words:
        return [sentence, "So the model does no better here than a bag of words."]
    return [sentence]


def lacking(labels: Sequence[str]) -> list[str]:
    return (
        [f"No row here has the label {labels_named(labels, 'or')}, so the mean recall says nothing of that."]
        if labels
        else []
    )


def usual_worst_group(result: Result) -> str:
    """The worst group that most seeds name, with its size."""
    groups = [group for one in result.by_seed if (group := worst_group(one.metrics))]
    rows = {group_name(group): group.count for group in reversed(groups)}
    return "".join(f"{name} ({rows[name]:,} rows)" for name, _ in Counter(map(group_name, groups)).most_common(1))


def sentences(found: Verdict, where: str) -> list[str]:
    """The first is the headline. `where` names the rows that decide."""
    if found.outcome is Outcome.OTHER_LABELS:
        return ["The runs read different label columns, so none is better: to compare them, give --label-column."]
    best = found.best
    if best is None:
        return [f"The {where} cannot judge a model: that needs {FEWEST_ROWS} rows, with two labels or more."]
    rows = round(sum(len(one.rows) for one in best.by_seed) / len(best.by_seed))
    measure = "worst-group accuracy" if found.by_worst_group else "mean recall"
    values = either([f"{found.values[one.system]:.1%} for {one.system}" for one in found.systems])
    told = _headline(found, best, measure, f"{rows:,} {where}")
    if found.rival:
        told.append(f"On the {rows:,} {where}, the {measure} is {values}.")
    if found.by_worst_group:
        told.append(f"The worst group of {best.system} is the rows {usual_worst_group(best)}.")
        told.append(f"Its mean recall is {best.mean('mean_recall'):.1%}.")
    told += beside_baselines(best.mean("mean_recall"), found.baselines) + lacking(found.absent_labels)
    if found.untested:
        told.append(
            f"Under {FEWEST_ROWS} of these rows have {labels_named(found.untested, 'or')} with a label that is unusual"
            " for it, so a system that follows it can look best."
        )
    if found.questions:
        told.append(
            f"The audit cannot judge {labels_named(found.questions)}. If the labels do not mean that, every system here"
            " may follow it: give it to --watch, and to a system's --debias."
        )
    return told + _next_step(found, best)


def _headline(found: Verdict, best: Result, measure: str, where: str) -> list[str]:
    if found.rival is None:
        interval = best.by_seed[0].metrics.intervals["mean_recall"]
        is_one_recall = not found.by_worst_group and len(best.by_seed) == 1
        within = f" (95% interval: {span(interval)})" if is_one_recall else ""
        return [f"{best.system} has a {measure} of {found.values[best.system]:.1%}{within} on the {where}."]
    if found.outcome is Outcome.UNTESTED_SHORTCUT:
        return ["These test rows cannot show whether a shortcut is followed."]
    if found.outcome is Outcome.ONE_SEED:
        return ["One seed cannot tell the systems apart: give three."]
    if found.outcome is Outcome.GIVES_UP:
        return [f"{best.system} leads in {measure}, but it gives up the label {labels_named(found.given_up)}."]
    compared = lead(best.system, found.rival.system, found.lead, found.interval, measure)
    if found.outcome is Outcome.OPEN_QUESTION:
        return [f"{best.system} leads, but it may follow a shortcut that was not tested.", compared]
    return [compared]


def _next_step(found: Verdict, best: Result) -> list[str]:
    if found.outcome is Outcome.GIVES_UP:
        return [f"Do not use it where {labels_named(found.given_up, 'or')} may occur: train it with more such rows."]
    if found.outcome in (Outcome.LEVEL, Outcome.UNTESTED_SHORTCUT):
        return ["To decide, judge on more labelled rows."]
    if found.outcome is Outcome.USELESS:
        return ["Train on labelled rows like these before you use any of them."]
    if found.outcome is not Outcome.BETTER:
        return []
    told = [f"Its lead over {either(found.level)} may be chance."] if found.level else []
    for test, cost in found.costs.items():
        told.append(
            f"On {quoted(Path(test).name)}, it is {100 * cost:.1f} points less accurate than {found.systems[0].system}."
        )
    if found.by_worst_group and found.values[best.system] < 0.5:
        told.append("It still gets most of its worst group wrong.")
    return [*told, f"Use {found.run}. The rows that chose it flatter it, so judge it again on fresh ones."]
