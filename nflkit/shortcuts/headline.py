"""What the audit says first, in the user's words. It is never an all-clear, since no rows show all that will change."""

from collections.abc import Sequence

import numpy as np

from nflkit.features.expert import cross_validated
from nflkit.features.features import parse_feature, theme_words
from nflkit.metrics import mean_recall
from nflkit.shortcuts.candidates import Suspect, union
from nflkit.shortcuts.data_audit import Audit
from nflkit.shortcuts.findings import Report
from nflkit.terminal import shortened

_NAMED = 5
_FORMS = {"form:link": "a link", "form:hashtag": "a hashtag", "form:mention": "a mention"}


def headline(report: Report) -> list[str]:
    """Its sentences, the most important first."""
    found, shortcuts = report.audit, [suspect for suspect in report.suspects if suspect.verdict == "shortcut"]
    questions = [suspect for suspect in report.suspects if suspect.asks]
    sentences = [f"Nothing was tested against production, as {found.doubt}."] if found.doubt else []
    sentences += _changes([suspect for suspect in shortcuts if suspect.change], found)
    sentences += [_about([suspect for suspect in shortcuts if suspect.kind == "theme"], found)]
    if shortcuts:
        count = "1 shortcut" if len(shortcuts) == 1 else f"{len(shortcuts)} shortcuts"
        names = ", ".join(shortened(suspect.word) for suspect in shortcuts[:_NAMED])
        sentences.append(f"Found {count}: {names}{', ...' if shortcuts[_NAMED:] else '.'}")
    if questions and not any(suspect.kind == "theme" for suspect in shortcuts):
        sentences.append(_question(questions, found))
    of_pairs = {s.word: s for s in [*found.suspects, *report.suspects] if s.kind in ("side", "overlap")}
    sentences += [_alone(suspect) for suspect in of_pairs.values() if not suspect.asks]
    if report.classifier:
        relied = [s for s in report.suspects if s.reasons[0].startswith("The model relies") and not s.is_punctuation]
        sentences.append(
            f"The model relies most on {_either(relied[:_NAMED], 'and')}."
            if relied
            else "The model relies on no single feature that could be tried in these rows."
        )
        sentences += [note[0].upper() + note[1:] + "." for note in found.notes if "truncated" in note]
    else:
        sentences.append(_leaning(found))
    if moved := [
        f"{label} for {before:.0%} of these rows and {after:.0%} of the production texts"
        for label, (before, after) in report.predicted.items()
    ]:
        sentences.append(f"It predicts {', and '.join(moved[:_NAMED])}.")
    return [sentence for sentence in [*sentences, _what_lasts(found)] if sentence]


def _name(suspect: Suspect) -> str:
    if suspect.kind in ("theme", "family"):
        return f"words like `{(theme_words(suspect.word) if suspect.kind == 'theme' else suspect.tokens)[0]}`"
    return _FORMS.get(suspect.word, f"`{shortened(suspect.word)}`")


def _either(suspects: Sequence[Suspect], conjunction: str) -> str:
    *others, last = map(_name, suspects)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def _changes(shortcuts: Sequence[Suspect], found: Audit) -> list[str]:
    """A sentence on the leading features that are gone, and one on those that are broken."""
    sentences = []
    for change in dict.fromkeys(suspect.change for suspect in shortcuts if suspect.change in ("gone", "broken")):
        changed = [suspect for suspect in shortcuts if suspect.change == change]
        label, corpus = changed[0].label, found.corpus
        named = [suspect for suspect in changed if suspect.label == label][:3]
        share = (corpus.labels[union(suspect.rows for suspect in named)] == label).sum() / corpus.label_rows[label]
        assert found.production is not None
        later = np.any([parse_feature(suspect.word).holds(found.production.examples) for suspect in named], axis=0)
        how_many = f"{later.mean():.0%}" if later.mean() >= 0.01 else "under 1%" if later.any() else "none"
        subject = _either(named, "or")
        end = "." if change == "gone" else f", where it no longer goes with {found.labels[label]}."
        sentences.append(
            f"{subject[0].upper() + subject[1:]} is in {share:.0%} of your {found.labels[label]} rows,"
            f" and in {how_many} of the production texts{end}"
        )
    return sentences


def _about(themes: Sequence[Suspect], found: Audit) -> str:
    """A sentence that says what each label's rows are about."""
    words = {found.labels[theme.label]: ", ".join(theme_words(theme.word)[:3]) for theme in reversed(themes)}
    is_of_model = all(theme.reasons[0].startswith("The model relies") for theme in themes)
    phrase = "the model gives {} to rows about {}" if is_of_model else "your {} rows are about {}"
    sentence = ", and ".join(phrase.format(*pair) for pair in list(words.items())[::-1][:4])
    return sentence and f"{sentence[0].upper()}{sentence[1:]}."


def asked(report: Report) -> list[Suspect]:
    """What to cancel if the labels do not mean it. A column names groups best, and then themes do."""
    questions = [suspect for suspect in report.suspects if suspect.asks]
    return [s for s in questions if s.kind != "theme"][:1] or questions


def _question(questions: Sequence[Suspect], found: Audit) -> str:
    sentences = [_about([suspect for suspect in questions if suspect.kind == "theme"], found)]
    sentences += map(_alone, [suspect for suspect in questions if suspect.kind != "theme"][:3])
    return " ".join([*filter(None, sentences), "Is that what the labels mean, or where the rows came from?"])


def _alone(suspect: Suspect) -> str:
    """How far a column, a side or the overlap gets a model by itself."""
    figures = [reason.removeprefix("Alone it ") for reason in suspect.reasons if reason.startswith("Alone it ")]
    sentence = f"{_name(suspect)} alone {figures[0]}" if figures else f"The model follows {_name(suspect)}."
    if suspect.reasons[0].startswith("The model hardly"):
        return f"{sentence} The model hardly follows it."
    words = ", ".join(f"`{word}`" for word in suspect.tokens)
    return f"{sentence} Its most telling words are {words}." if words else sentence


def _leaning(found: Audit) -> str:
    """What a model would lean on, and how far those features alone get it."""
    corpus, leading = found.corpus, [suspect for suspect in found.leading if suspect.kind != "theme"][:_NAMED]
    if not leading:
        return "No single feature of the texts leans clearly to a label, so a model may lean on many weak ones."
    predictions = cross_validated(
        [parse_feature(suspect.word) for suspect in leading], corpus.examples, len(found.labels)
    )
    return (
        f"A model would lean on {_either(leading, 'and')}. That alone gives a mean recall of"
        f" {mean_recall(corpus.labels.tolist(), predictions):.0%}, where chance is {1 / len(found.labels):.0%}."
    )


def _what_lasts(found: Audit) -> str:
    if not (production := found.production):
        return "These rows cannot show what will last. To find out, give --production texts that the model will meet."
    if (known := production.labels >= 0).sum() < 2:
        return "Texts without labels cannot show every change. Label 100 at random, and add them to --production."
    before = mean_recall(found.corpus.labels.tolist(), production.judge.bayes.logits().argmax(1).tolist())
    after = mean_recall(production.labels[known].tolist(), production.bayes.logits().argmax(1).numpy()[known].tolist())
    return (
        f"Counting all words gives a mean recall of {before:.0%} in your rows,"
        f" and {after:.0%} in the {known.sum():,} labelled production rows."
    )
