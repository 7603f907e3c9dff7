"""What the audit says first, in the user's words. It is never an all-clear, since no rows show all that will change."""

from collections.abc import Sequence

import numpy as np

from nflkit.features.features import parse_feature, theme_words
from nflkit.reports.audit_sentences import growth, own_shortcut, spelt_out, unused_production
from nflkit.reports.words import capitalised, counted, either, quoted
from nflkit.shortcuts.candidates import Suspect, union
from nflkit.shortcuts.data_audit import Audit
from nflkit.shortcuts.findings import ModelReport, Report
from nflkit.shortcuts.reasons import Reason
from nflkit.terminal import shortened

_NAMED = 5


def headline(report: Report) -> list[str]:
    """Its sentences, the most alarming first."""
    found = report.audit
    shortcuts = report.shortcuts
    told = [f"{capitalised(unused_production(found))}."] if found.production_doubt else []
    told += _fall(report) + _changes(shortcuts, found)
    told += _about([suspect for suspect in shortcuts if suspect.kind == "theme"], found)
    told += [own_shortcut(*shortcut) for shortcut in report.own_shortcuts]
    told += [growth(suspect) for suspect in found.suspects if suspect.change == "shifted"]
    if report.novelty:
        told.append(
            f"{report.novelty.share:.0%} of the production texts are unlike any training row. They may be of another"
            " source, or of a label that training lacks."
        )
    if shortcuts:
        names = ", ".join(shortened(suspect.word) for suspect in shortcuts[:_NAMED])
        told.append(f"Found {counted(len(shortcuts), 'shortcut')}: {names}{', ...' if shortcuts[_NAMED:] else '.'}")
    if report.questions:
        told.append(_question(report.questions, found))
    if not shortcuts and not report.questions:
        told.append("No shortcut was found.")
    of_pairs = {one.word: one for one in [*found.suspects, *report.suspects] if one.kind in ("side", "overlap")}
    told += [_alone(suspect, found) for suspect in of_pairs.values() if not suspect.asks]
    told += _of_model(report, report.model) if report.model else [_leading(report)]
    if not found.production_texts:
        told.append(
            "These rows cannot show what will last. To find out, give --production texts that the model will meet."
        )
    elif found.production and not report.word_counting:
        told.append("Texts without labels cannot show every change.")
    elif report.word_counting and not _fall(report):
        told.append(_word_counting(report))
    return told


def _named(suspects: Sequence[Suspect], conjunction: str = "and") -> str:
    return either([spelt_out(suspect.word) for suspect in suspects], conjunction)


def _word_counting(report: Report) -> str:
    assert report.word_counting is not None
    before, now, labelled, _ = report.word_counting
    return (
        f"A bag of words gets a mean recall of {before:.0%} in your rows,"
        f" and {now:.0%} in the {labelled:,} labelled production rows."
    )


def _fall(report: Report) -> list[str]:
    return [_word_counting(report)] if report.word_counting and report.word_counting.has_fallen else []


def _changes(shortcuts: Sequence[Suspect], found: Audit) -> list[str]:
    """A sentence on the leading features that are gone, and one on those that are broken."""
    told = []
    corpus = found.corpus
    for change in dict.fromkeys(suspect.change for suspect in shortcuts if suspect.change in ("gone", "broken")):
        assert found.production is not None
        changed = [suspect for suspect in shortcuts if suspect.change == change]
        label = changed[0].label
        named = [suspect for suspect in changed if suspect.label == label][:3]
        share = (corpus.labels[union(suspect.rows for suspect in named)] == label).sum() / corpus.label_rows[label]
        later = np.any([parse_feature(suspect.word).holds(found.production.rows) for suspect in named], axis=0)
        how_many = f"{later.mean():.0%}" if later.mean() >= 0.01 else "under 1%" if later.any() else "none"
        end = "." if change == "gone" else f", where it no longer goes with {found.labels[label]}."
        subject = capitalised(_named(named, "or"))
        told.append(
            f"{subject} is in {share:.0%} of your {found.labels[label]} rows,"
            f" and in {how_many} of the production texts{end}"
        )
    return told


def _about(themes: Sequence[Suspect], found: Audit) -> list[str]:
    """A sentence that says what each label's rows are about."""
    words: dict[str, str] = {}
    for theme in themes:
        words.setdefault(found.labels[theme.label], ", ".join(theme_words(theme.word)[:3]))
    is_of_model = all(Reason.RELIED_ON in theme.reasons for theme in themes)
    phrase = "the model gives {} to rows about {}" if is_of_model else "your {} rows are about {}"
    return [capitalised(", and ".join(phrase.format(*pair) for pair in list(words.items())[:4])) + "."] if words else []


def _question(questions: Sequence[Suspect], found: Audit) -> str:
    told = _about([suspect for suspect in questions if suspect.kind == "theme"], found)
    told += [_alone(suspect, found) for suspect in questions if suspect.kind != "theme"][:3]
    return " ".join([*told, "Is that what the labels mean, or where the rows came from?"])


def _alone(suspect: Suspect, found: Audit) -> str:
    """How far a column, a side or the overlap gets a model by itself."""
    sentence = f"The model follows {quoted(suspect.word)}."
    if suspect.recall_alone is not None:
        recall = f"a mean recall of {suspect.recall_alone:.0%}, where chance is {1 / len(found.labels):.0%}"
        sentence = f"{quoted(suspect.word)} alone gives {recall}."
    if Reason.NOT_RELIED_ON in suspect.reasons:
        return f"{sentence} The model hardly follows it."
    return (
        f"{sentence} Its most telling words are {either([*map(quoted, suspect.tokens)])}."
        if suspect.tokens
        else sentence
    )


def _leading(report: Report) -> str:
    if not report.leading:
        return "No single feature of the texts clearly goes with a label, so a model may rely on many weak ones."
    return (
        f"A model would rely on {_named(report.leading)}. That alone gives a mean recall of"
        f" {report.leading_recall:.0%}, where chance is {1 / len(report.audit.labels):.0%}."
    )


def _of_model(report: Report, model: ModelReport) -> list[str]:
    """It names only features that the table has."""
    shown = [finding.suspect for finding in report.findings]
    relied = [suspect for suspect in shown if Reason.RELIED_ON in suspect.reasons and not suspect.is_punctuation]
    told = ["The model relies on no single feature that could be tried in these rows."]
    if relied:
        told = [f"The model relies most on {_named(relied[:_NAMED])}."]
    if model.truncated:
        told.append(
            f"{model.truncated:,} texts are truncated for it, so it may rely on words that these rows cannot show."
        )
    shares = [
        f"{label} for {before:.0%} of these rows and {after:.0%} of the production texts"
        for label, (before, after) in model.predicted.items()
    ]
    return [*told, f"It predicts {', and '.join(shares[:_NAMED])}."] if shares else told
