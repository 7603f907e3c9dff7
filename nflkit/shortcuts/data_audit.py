"""The audit of labelled rows: which features a model would rely on, and which of them are shortcuts."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from nflkit.data import sample
from nflkit.errors import UserError
from nflkit.features.features import Side, parse_feature, sides_of
from nflkit.features.sentence_encoder import SentenceEncoder, sentence_encoder
from nflkit.models.embeddings import Embeddings
from nflkit.rows.dataset import Dataset
from nflkit.rows.production import one_of_each
from nflkit.rows.relation import find_copies
from nflkit.rows.row import NO_LABEL, Row
from nflkit.runtime import Runtime
from nflkit.shortcuts.candidates import Corpus, Suspect, union
from nflkit.shortcuts.changes import Production
from nflkit.shortcuts.column_audit import audit_columns, audit_pairs
from nflkit.shortcuts.reasons import Reason
from nflkit.shortcuts.scoring import give_scores, scored_features
from nflkit.shortcuts.themes import find_themes, judge_themes
from nflkit.shortcuts.verdicts import Judge
from nflkit.text import joined, tokens_of
from nflkit.thresholds import CLEAR, EXPLAINS_MUCH, EXPLAINS_SOME, FEWEST_PRODUCTION, LEADING, SAME_LANGUAGE

MOST_LABELS = 3000
VERDICTS = ("shortcut", "unsure", "genuine")  # the most suspect first


@dataclass
class Audit:
    corpus: Corpus  # the rows without their near copies
    labels: list[str]  # those that have rows, as the corpus numbers them
    copies: int  # the rows that were not counted
    conflicts: list[tuple[int | None, int | None]]  # the numbers of near copies that differ in their labels
    suspects: list[Suspect] = field(default_factory=list)  # the most suspect first
    leading: list[Suspect] = field(default_factory=list)  # the features of the texts that a model would rely on most
    sides: list[Side] = field(default_factory=list)
    restating: list[str] = field(default_factory=list)  # columns that only restate the label
    encoder: SentenceEncoder | None = None  # if themes were looked for
    encoder_error: str | None = None  # if it could not be loaded
    production_texts: int = 0  # without their near copies
    production: Production | None = None
    production_doubt: Literal["few", "language"] | None = None  # why those texts were not used

    @property
    def shortcuts(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects if suspect.verdict == "shortcut"]


def open_questions(suspects: Sequence[Suspect]) -> list[Suspect]:
    """The features that only the user can judge. Once a source is found, they would say the same again."""
    has_source = any(suspect.kind == "theme" and suspect.verdict == "shortcut" for suspect in suspects)
    return [] if has_source else [suspect for suspect in suspects if suspect.asks]


def audit(rows: Sequence[Row], dataset: Dataset, embeddings: Embeddings, runtime: Runtime, min_count: int = 5) -> Audit:
    """Judge the features that are in at least `min_count` of the rows, with the data set's production texts."""
    number = {label: i for i, label in enumerate(sorted({row.label for row in rows}))}
    if not 2 <= len(number) <= MOST_LABELS:
        raise UserError(f"the audit takes 2 to {MOST_LABELS:,} labels with rows, not {len(number):,}")
    rows, production = _with_own_copies(rows, dataset.production)
    kept, conflicts = _without_copies(rows)
    numbered = [row if number[row.label] == row.label else replace(row, label=number[row.label]) for row in kept]
    corpus = Corpus(numbered, min_count)
    found = Audit(corpus, [dataset.labels[label] for label in number], len(rows) - len(kept), conflicts)
    columns, found.restating = audit_columns(corpus, found.labels)
    set_aside = tuple(f"column:{name}=" for name in found.restating)
    suspects = [suspect for suspect in scored_features(corpus, embeddings) if not suspect.word.startswith(set_aside)]

    _load_encoder(found)
    judge = Judge(corpus, suspects, found.labels, embeddings, found.encoder)
    judge.judge_alone(suspects)
    if found.encoder:
        themes = find_themes(corpus, found.encoder, corpus.labels)
        give_scores(themes, corpus)
        judge_themes(themes, corpus, judge.names, found.encoder, runtime)
        suspects += themes
    in_text = [one for one in suspects if one.kind not in ("column", "length") and not one.is_punctuation]
    strongest = sorted((one for one in in_text if one.strength > CLEAR), key=lambda one: -one.strength)
    found.leading = strongest[:LEADING]
    found.sides = sides_of(corpus.rows, dataset.task.sides, found.labels)
    with_values = columns + audit_pairs(corpus, found.sides)

    surprising = [one for one in suspects if one.verdict == "shortcut"]
    texts = one_of_each(production)
    found.production_texts = len(texts)
    found.production_doubt = _doubt(texts, len(production), corpus.rows) if texts else None
    if texts and not found.production_doubt:
        texts = [replace(row, label=number.get(row.label, NO_LABEL)) for row in texts]
        found.production = Production(texts, judge, surprising)
        forms = [one for one in strongest if one.word.startswith("form:")]
        for suspect in sorted({*found.leading, *surprising, *forms}, key=lambda one: (-one.strength, one.word)):
            found.production.judge_feature(suspect)
        for suspect in with_values:
            if suspect.kind != "side":
                found.production.compare_values(suspect, parse_feature(suspect.word, found.sides))

    _keep_those_that_explain_enough(suspects, surprising, corpus)
    found.suspects = _in_order(suspects + with_values, found.leading)
    return found


def _keep_those_that_explain_enough(suspects: list[Suspect], surprising: list[Suspect], corpus: Corpus) -> None:
    """To debias a feature costs accuracy, so it must explain enough. `surprising` were found without production.

    A label's tags, links and mentions count together, as they come and go together. One that adds nothing is left out.
    """
    shortcuts = [one for one in suspects if one.verdict == "shortcut" and one.kind != "theme"]
    explained = {one: one.explained for one in shortcuts}
    for label in {one.label for one in shortcuts}:
        forms = [one for one in shortcuts if one.kind == "form" and one.label == label]
        adding: list[Suspect] = []
        together = 0.0
        for form in sorted(forms, key=lambda one: -one.share):
            with_it = corpus.suspect("", "form", union(one.rows for one in (*adding, form))).explained
            if with_it > together:
                adding.append(form)
                together = with_it
        explained |= {form: together if form in adding else 0.0 for form in forms}
    for suspect in shortcuts:
        enough = EXPLAINS_SOME if suspect in surprising and suspect.change != "gone" else EXPLAINS_MUCH
        if explained[suspect] < enough:
            suspect.verdict = "unsure"
            suspect.reasons = [*(one for one in suspect.reasons if one != Reason.NO_DOUBT), Reason.EXPLAINS_LITTLE]


def _in_order(suspects: list[Suspect], leading: list[Suspect]) -> list[Suspect]:
    telling_sides = [suspect for suspect in suspects if suspect.kind == "side" and suspect.asks]

    def order(suspect: Suspect) -> tuple[float, ...]:
        """By verdict. Then come the questions, those that changed, those that surprise, and the leading ones."""
        is_found = suspect.verdict == "shortcut" or suspect.change in ("gone", "broken", "shifted")
        stands_out = suspect.asks or is_found or suspect.score > CLEAR or suspect in leading
        size = suspect.strength if is_found else suspect.score
        if telling_sides == [suspect]:  # where both sides tell alike, it is more likely their topic that does
            size = math.inf
        return not stands_out, VERDICTS.index(suspect.verdict), not suspect.asks, not is_found, -size

    return sorted(suspects, key=order)


def _with_own_copies(rows: Sequence[Row], production: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Which texts are near copies depends on all that were read. Training may read more files than audit.py does.

    So the copies are found again among the audit's own rows, and both commands come to the same verdicts.
    """
    both = [*rows, *production]
    copy_of = find_copies([row.fingerprint for row in both])
    both = [replace(row, copy_of=number) for row, number in zip(both, copy_of, strict=True)]
    return both[: len(rows)], both[len(rows) :]


def _without_copies(rows: Sequence[Row]) -> tuple[list[Row], list[tuple[int | None, int | None]]]:
    """The longest row of each label among near copies, since the others are no new evidence. And the conflicts."""
    longest: dict[tuple[int | None, int], Row] = {}
    first: dict[int, Row] = {}
    conflicts = []
    for row in sorted(rows, key=lambda row: -len(joined(row.input))):
        longest.setdefault((row.copy_of, row.label), row)
        if (other := first.setdefault(row.fingerprint.wording, row)).label != row.label:
            conflicts.append((other.number, row.number))
    return [row for row in rows if longest[row.copy_of, row.label] is row], conflicts


def _load_encoder(found: Audit) -> None:
    """Themes are of English words. The rest of the audit needs no download."""
    try:
        encoder = sentence_encoder()
    except UserError as error:
        found.encoder_error = str(error)
        return
    rows = {word: len(found.corpus.rows_of[word]) for word in found.corpus.words}
    if 2 * sum(count for word, count in rows.items() if word in encoder.place) >= sum(rows.values()):
        found.encoder = encoder


def _doubt(texts: Sequence[Row], with_copies: int, training: Sequence[Row]) -> Literal["few", "language"] | None:
    if min(with_copies, 2 * len(texts)) < FEWEST_PRODUCTION:  # some may be near copies
        return "few"
    # In another language, the commonest words of the training texts are far rarer.
    ours, theirs = (
        Counter(token for row in sample(rows, 1000, 0, "language") for token in tokens_of(row.text) if token.isalpha())
        for rows in (training, texts)
    )
    common = [word for word, _ in ours.most_common(50)]
    before, now = (sum(counts[word] for word in common) / max(1, counts.total()) for counts in (ours, theirs))
    return "language" if now < SAME_LANGUAGE * before else None
