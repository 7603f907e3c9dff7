"""A sentence for each reason of a verdict, and for each limit of an audit."""

import re

from nflkit.features.features import theme_words
from nflkit.reports.words import capitalised, counted, quoted
from nflkit.shortcuts.candidates import Suspect
from nflkit.shortcuts.data_audit import Audit
from nflkit.shortcuts.findings import Finding
from nflkit.shortcuts.reasons import Reason
from nflkit.terminal import listed
from nflkit.thresholds import FEWEST_PRODUCTION

_FORMS = {"form:link": "a link", "form:hashtag": "a hashtag", "form:mention": "a mention"}
_ENDINGS = {r"re:\.\Z": "a final full stop", r"re:!\Z": "a final exclamation mark", r"re:\?\Z": "a final question mark"}
_SENTENCES = {
    Reason.NEAR_NAME: "It is in its label's name, or near it in meaning.",
    Reason.HIGH_SCORE: "It goes with its label more than its meaning and chance explain.",
    Reason.NO_DOUBT: "Nothing suggests that its label means it.",
    Reason.LOW_SCORE: "Genuine features go with their labels as much, so only production can show whether it lasts.",
    Reason.COLUMN_UNSEEN: "A model never sees this column. It matters only if it shows in the texts, as a style does.",
    Reason.DECIDES_EVERY_ROW: "It gives the label away in every row, so only other rows can debias it.",
    Reason.PUNCTUATION: "Punctuation may be a part of what the label means, or a trace of where the rows came from.",
    Reason.UNKNOWN_SCRIPT: "The embeddings do not know its script: give a --model such as FacebookAI/xlm-roberta-base.",
    Reason.TOPICS: "Many words here go with one label, as when the labels are topics, so it may be a keyword.",
    Reason.TOPICS_WITHOUT_NAMES: "The labels seem to be topics, so it may be a keyword. Names for them would help.",
    Reason.LIKE_WORDS: "Words like it go with the same label, so it may be what the label means.",
    Reason.CARRIES_LABEL: "It may carry the label: without it, its rows say less than that label's other rows.",
    Reason.EXPLAINS_LITTLE: "It explains too little of its label to be worth debiasing.",
    Reason.COVERAGE: "It is in {in_label:.0%} of that label's rows, and in {elsewhere:.0%} of the others.",
    Reason.SOURCE: "It is unrelated to the label's name, and its counterexamples read like their own labels.",
    Reason.NO_NAMES: "The labels have no names to compare it with. Names such as positive or billing would help.",
    Reason.NO_SEPARATE_KINDS: "The rows do not fall into separate kinds of text, so the label may mean this.",
    Reason.NO_DEEP_COUNTEREXAMPLES: "Few rows that are plainly about it have another label, so the label may mean it.",
    Reason.MAY_BE_MISLABELLED: "Its counterexamples do not read like their label's name, so they may be mislabelled.",
    Reason.LESSER_THEME: "Debiasing the leading themes may debias it too.",
    Reason.USER_DECIDES: "Only you can say whether the label means this.",
    Reason.RECALL_ALONE: "Alone it gives a cross-validated mean recall of {recall:.0%}, where chance is {chance:.0%}.",
    Reason.ROWS_OF_VALUE: "The rows and the share are those of {value}.",
    Reason.REVEALED: "The texts reveal it, so a model can follow it in place of the label.",
    Reason.NOT_REVEALED: "Counting words hardly reveals it, so a model may not see it.",
    Reason.FEW_COUNTEREXAMPLES: "There are too few counterexamples to show whether the texts reveal it.",
    Reason.SHARES: "It is in {before:.1%} of the training rows, and in {now:.1%} of the production texts.",
    Reason.HOLDS: "In production, its texts still read like that label.",
    Reason.HOLDS_BY_LABELS: "In the labelled production rows, it goes with the same label.",
    Reason.BROKEN: "In production, its texts no longer read like that label.",
    Reason.BROKEN_BY_LABELS: "In production, its rows no longer have that label.",
    Reason.MAY_CHANGE_ANYWAY: "A genuine feature can change too, and debiasing one does harm.",
    Reason.LIKE_WORDS_HOLD: "Words like it still go with that label, so it may be what the label means.",
    Reason.RELIED_ON: "The model relies on it: {change} moves the model.",
    Reason.NOT_RELIED_ON: "The model hardly relies on it: {change} can leave the model unmoved.",
    Reason.UNTESTED: "No rows here can test the model on it.",
    Reason.LABEL_ABSENT: "No row here has the label that it moves the model to, so these rows cannot judge it.",
    Reason.UNCORRELATED: "Yet in these rows it does not go with the label that it moves the model to.",
}


def reasons(finding: Finding, found: Audit) -> list[str]:
    suspect = finding.suspect
    change = "going to rows of the same label without it"
    if finding.reliance and finding.reliance.is_edited:
        neighbors = finding.reliance.neighbors
        change = f"swapping it for {', '.join(neighbors)}" if neighbors else "removing it"
    values = {
        "in_label": suspect.coverage[0],
        "elsewhere": suspect.coverage[1],
        "recall": suspect.recall_alone,
        "chance": 1 / len(found.labels),
        "value": suspect.leading_value,
        "before": len(suspect.rows) / len(found.corpus.rows),
        "now": len(finding.production_rows or ()) / max(1, found.production_texts),
        "change": change,
    }
    told = [_SENTENCES[reason].format(**values) for reason in suspect.reasons]
    return told + [growth(suspect)] if suspect.change == "shifted" else told


def spelt_out(spelling: str) -> str:
    """A feature as a sentence names it."""
    if spelling.startswith("theme:"):
        return f"words like {quoted(theme_words(spelling)[0])}"
    if family := re.match(r"re:\(\?i\)\\b\(\?:(\w+)\|", spelling):
        return f"words like {quoted(family[1])}"
    return (_FORMS | _ENDINGS | {".": "a full stop"}).get(spelling, quoted(spelling))


def growth(suspect: Suspect) -> str:
    assert suspect.grown_value is not None
    value, before, now = suspect.grown_value
    subject = "the overlap of a pair" if suspect.kind == "overlap" else quoted(suspect.word)
    return capitalised(f"{subject} is {value} in {before:.0%} of your rows, and in {now:.0%} of the production texts.")


def own_shortcut(spelling: str, recall: float) -> str:
    return (
        f"In the labelled production rows, {spelt_out(spelling)} gives the label away, as it did not in training."
        f" That alone gets a mean recall of {recall:.0%} there, so it flatters every metric on such rows."
    )


def unused_production(found: Audit) -> str:
    if found.production_doubt == "language":
        return "nothing was tested against production, as its texts seem to be in another language"
    return f"nothing was tested against production, which needs {FEWEST_PRODUCTION} different texts"


def limits(found: Audit) -> list[str]:
    """What the audit could not do, as notes."""
    told = [unused_production(found)] if found.production_doubt else []
    if found.production and not found.production.labels_are_random:
        told.append(
            "the labelled production rows cannot be a random sample, as they are unusually hard: their labels"
            " are not used. Draw rows to label with --to-label"
        )
    if found.encoder is None:
        cause = found.encoder_error or "most of the words are not English"
        told.append(f"themes were not looked for, so a source of rows would go unseen: {cause}")
    return told


def notes(found: Audit) -> list[str]:
    """What the audit left out of the training rows."""
    told = []
    if found.copies:
        told.append(f"rows that repeat another row or a part of it were not counted: {found.copies:,}")
    if found.conflicts:
        pairs = sorted(sorted(number or 0 for number in pair) for pair in found.conflicts)
        shown = ", ".join(f"{first} and {second}" for first, second in pairs[:5]) + (", ..." if pairs[5:] else "")
        told.append(f"{counted(len(pairs), 'pair')} of rows with nearly the same text but different labels: {shown}")
    if found.restating:
        told.append(f"columns that seem only to restate the label were set aside: {listed(found.restating)}")
    return told
