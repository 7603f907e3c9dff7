"""The audit of labelled rows: which features a model would lean on, and which of them are shortcuts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nflkit.data import Example
from nflkit.errors import UserError
from nflkit.features.features import Side, sides_of
from nflkit.features.sentence_encoder import SentenceEncoder, sentence_encoder
from nflkit.models.embeddings import Embeddings
from nflkit.shortcuts.candidates import Corpus, Suspect
from nflkit.shortcuts.changes import Production
from nflkit.shortcuts.column_audit import audit_columns, audit_pairs
from nflkit.shortcuts.scoring import give_scores, scored_features
from nflkit.shortcuts.themes import find_themes, judge_themes
from nflkit.shortcuts.verdicts import Judge
from nflkit.tables import copies
from nflkit.tables.datasets import Dataset
from nflkit.terminal import listed
from nflkit.text import joined
from nflkit.thresholds import CLEAR, NEAR_COPY

MOST_LABELS = 3000
LEADING = 20  # the features that are tested against production
VERDICTS = ("shortcut", "unsure", "genuine")  # the most suspect first


class Audit(NamedTuple):
    suspects: list[Suspect]  # the most suspect first
    leading: list[Suspect]  # the features of the texts that a model would lean on most
    corpus: Corpus  # the rows without their near copies
    labels: list[str]  # those that have rows, as the corpus numbers them
    sides: list[Side]
    notes: list[str]
    encoder: SentenceEncoder | None  # if themes were looked for
    production: Production | None
    doubt: str  # why the production texts were not used, if they were not


def audit(examples: Sequence[Example], dataset: Dataset, embeddings: Embeddings, min_count: int = 5) -> Audit:
    """Judge the features that are in at least `min_count` of the examples, with the data set's production texts."""
    number = {label: i for i, label in enumerate(sorted({example.label for example in examples}))}
    if not 2 <= len(number) <= MOST_LABELS:
        raise UserError(f"the audit takes 2 to {MOST_LABELS:,} labels with rows, not {len(number):,}")
    names = [dataset.labels[label] for label in number]
    numbered = [
        replace(e, label=number[e.label], number=i + 1 if e.number is None else e.number)
        for i, e in enumerate(examples)
    ]
    kept, notes = _without_copies(numbered)
    corpus = Corpus(kept, min_count)
    columns, restating = audit_columns(corpus, names)
    if restating:
        notes.append(f"columns that seem only to restate the label were set aside: {listed(restating)}")
    set_aside = tuple(f"column:{name}=" for name in restating)
    suspects = [suspect for suspect in scored_features(corpus, embeddings) if not suspect.word.startswith(set_aside)]
    judge = Judge(corpus, suspects, names, embeddings, encoder := _encoder_for(corpus, notes))
    for suspect in suspects:
        judge.judge_alone(suspect)
    if encoder:
        themes = find_themes(corpus, encoder, corpus.labels)
        give_scores(themes, corpus)
        judge_themes(themes, corpus, judge.names, encoder)
        suspects += themes

    in_text = [
        s for s in suspects if s.kind not in ("column", "length") and not s.is_punctuation and s.strength > CLEAR
    ]
    leading = sorted(in_text, key=lambda suspect: -suspect.strength)
    sides = sides_of(kept, dataset.sides, names)
    suspects += columns + audit_pairs(corpus, sides)
    production = None
    if dataset.production and not dataset.production_doubt:
        production = Production([replace(e, label=number.get(e.label, -1)) for e in dataset.production], judge)
        tested = [
            s
            for rank, s in enumerate(leading)
            if rank < LEADING or s.verdict == "shortcut" or s.word.startswith("form:")
        ]
        for suspect in tested:
            production.judge_feature(suspect)
        for form in (s for s in tested if s.word.startswith("form:") and s.change == "broken"):
            if any(s.verdict == "shortcut" and s is not form and s.tokens[0] in form.tokens for s in tested):
                form.verdict, form.reasons = "unsure", [*form.reasons, "Some of them are shortcuts, which may be why."]

    telling_sides = [suspect for suspect in suspects if suspect.kind == "side" and suspect.asks]

    def order(suspect: Suspect) -> tuple[float, ...]:
        """By verdict. Then come the questions, those that changed, those that surprise, and the leading ones."""
        is_found = suspect.verdict == "shortcut" or suspect.change in ("gone", "broken")
        stands_out = suspect.asks or is_found or suspect.score > CLEAR or suspect in leading[:LEADING]
        size = suspect.strength if is_found else suspect.score
        if telling_sides == [suspect]:  # where both sides tell alike, it is more likely their topic that does
            size = math.inf
        return not stands_out, VERDICTS.index(suspect.verdict), not suspect.asks, not is_found, -size

    suspects, leading = sorted(suspects, key=order), leading[:LEADING]
    return Audit(suspects, leading, corpus, names, sides, notes, encoder, production, dataset.production_doubt)


def _without_copies(examples: Sequence[Example]) -> tuple[list[Example], list[str]]:
    """The longest row of each label in each family of near copies, since the others are no new evidence. And notes."""
    texts = [joined(example.input) for example in examples]
    family = copies.near_copies([example.input for example in examples], NEAR_COPY)
    longest: dict[tuple[int, int], int] = {}
    for row in sorted(range(len(texts)), key=lambda row: -len(texts[row])):
        longest.setdefault((family[row], examples[row].label), row)
    notes = []
    if repeats := len(texts) - len(longest):
        notes.append(f"rows that repeat another row or a part of it were not counted: {repeats:,}")
    same = copies.equal_pairs(map(copies.wording, texts))
    if conflicts := [
        f"{examples[b].number} and {examples[a].number}" for a, b in same if examples[a].label != examples[b].label
    ]:
        shown = ", ".join(conflicts[:5]) + (", ..." if conflicts[5:] else "")
        notes.append(f"pairs of rows with nearly the same text but different labels: {len(conflicts):,} ({shown})")
    return [examples[row] for row in sorted(longest.values())], notes


def _encoder_for(corpus: Corpus, notes: list[str]) -> SentenceEncoder | None:
    """The encoder for themes. If there is none, `notes` gets the reason. The rest of the audit needs no download."""
    try:
        encoder, reason = sentence_encoder(), "most of the words are not English"
        rows = {word: len(corpus.rows_of[word]) for word in corpus.words}
        if 2 * sum(count for word, count in rows.items() if word in encoder.place) >= sum(rows.values()):
            return encoder
    except UserError as error:
        reason = str(error)
    notes.append(f"themes were not looked for, so a source of rows would go unseen: {reason}")
    return None
