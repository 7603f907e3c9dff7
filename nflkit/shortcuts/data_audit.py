"""The audit of labelled rows: which features give the label away, and why. It is not in the paper."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nflkit.data import Example
from nflkit.errors import UserError
from nflkit.models.embeddings import Embeddings
from nflkit.shortcuts import meaning
from nflkit.shortcuts.column_audit import Column, audit_columns
from nflkit.shortcuts.duplicates import find_duplicates
from nflkit.shortcuts.features import theme_words
from nflkit.shortcuts.scoring import Scorer
from nflkit.shortcuts.sentence_encoder import SentenceEncoder, sentence_encoder
from nflkit.shortcuts.theme_verdicts import SPLITS, SPLITS_ALONE, judge_themes
from nflkit.shortcuts.themes import find_themes
from nflkit.shortcuts.token_index import Indices, TokenIndex
from nflkit.shortcuts.verdicts import VERDICTS, Judge

MOST_LABELS = 3000


class Suspect(NamedTuple):
    word: str  # the feature's spelling
    kind: str
    score: float  # roughly, standard deviations beyond what its meaning explains
    label: int  # the one that it favours most
    rows: Indices  # the examples that hold it, without near-duplicates
    share: float  # of those rows, under `label`
    verdict: str
    reasons: list[str]
    splits: float = 0.0  # for a feature that goes far to decide the label, how far: from 0 to 1


class Audit(NamedTuple):
    suspects: list[Suspect]  # by verdict; then the themes and columns that split the labels; then by score
    kept: Indices  # the examples that were counted, which leaves out the near-duplicates
    conflicts: list[tuple[int, int]]  # pairs of examples with nearly the same text and different labels
    score_fits: bool = True  # if not, only marks and sources are called shortcuts
    surprising_share: float = 0.0  # of the common words, those with a score above 3
    has_names: bool = True  # whether the labels have names that mean something
    set_aside: Sequence[str] = ()  # the columns that restate the label
    no_themes: str | None = None  # why none were looked for
    scorer: Scorer | None = None


def audit(examples: Sequence[Example], labels: Sequence[str], embeddings: Embeddings, min_count: int = 5) -> Audit:
    """Judge the features that are in at least `min_count` rows."""
    present = sorted({example.label for example in examples})
    if len(present) > MOST_LABELS:
        raise UserError(f"the audit takes up to {MOST_LABELS:,} labels, not {len(present):,}: keep the larger classes")
    index = TokenIndex([example.text for example in examples])
    kept, conflicts = find_duplicates(index, [example.label for example in examples])
    index.keep_rows(kept)
    positions = np.flatnonzero(kept).astype(np.int32)
    if len(present) < 2:
        return Audit([], positions, conflicts)

    names = [labels[label] for label in present]
    scorer = Scorer([examples[i] for i in positions.tolist()], index, embeddings, min_count)
    encoder, no_themes = _encoder_for(scorer)
    columns = audit_columns(scorer, names)
    set_aside = [column.name for column in columns if column.restates_label]
    left_out = tuple(f"column:{name}=" for name in set_aside)
    ranked = [scored for scored in scorer.all_features() if not scored.candidate.spelling.startswith(left_out)]
    judge = Judge(scorer, ranked, names, encoder)
    suspects, sizes = [], np.bincount(scorer.labels).tolist()
    for scored in ranked:
        spelling, kind, rows, _ = scored.candidate
        label = int(meaning.z_scores(scored.counts[None], scored.prior).argmax())
        share = scored.counts[label].item() / len(rows)
        inside, size = scored.counts[label].item(), sizes[label]
        gap = inside / size - (len(rows) - inside) / (len(positions) - size)
        splits = gap if gap >= SPLITS_ALONE and judge.is_high(scored) else 0.0
        suspects.append(
            Suspect(spelling, kind, scored.score, label, rows, share, *judge.verdict(scored, label), splits)
        )
    suspects += [_of_column(column, scorer, suspects) for column in columns if not column.restates_label]
    words = [s for s in suspects if (s.kind, s.verdict) == ("word", "shortcut")]
    suspects += [_beside(theme, words) for theme in _themes(scorer, judge, encoder)] if encoder else []
    suspects = [
        s._replace(label=present[s.label], rows=positions[s.rows]) for s in suspects if len(s.rows) >= min_count
    ]
    suspects.sort(
        key=lambda s: (VERDICTS.index(s.verdict), -s.splits if s.kind in ("theme", "column") else 0, -s.score)
    )
    fits = (judge.score_fits, judge.surprising_share, judge.names is not None or not encoder)
    return Audit(suspects, positions, conflicts, *fits, set_aside, no_themes, scorer)


def _encoder_for(scorer: Scorer) -> tuple[SentenceEncoder | None, str | None]:
    """The encoder for themes, or why there is none. The rest of the audit needs no download."""
    try:
        encoder = sentence_encoder()
    except UserError as error:
        return None, str(error)
    known = sum(len(word.rows) for word in scorer.words if scorer.index.tokens[word.tokens[0]] in encoder.place)
    if 2 * known < sum(len(word.rows) for word in scorer.words):
        return None, "most of the words are not English"
    return encoder, None


def _themes(scorer: Scorer, judge: Judge, encoder: SentenceEncoder) -> list[Suspect]:
    themes = find_themes(scorer, encoder, scorer.labels)
    judged = judge_themes(themes, [e.text for e in scorer.examples], scorer.labels, judge.names, encoder)
    suspects = []
    scores = scorer.scored([theme.candidate for theme in themes], None, "other")
    for theme, scored, (verdict, reasons, splits) in zip(themes, scores, judged, strict=True):
        spelling, kind, rows, _ = theme.candidate
        figures = (scored.score, theme.label, rows, scored.counts[theme.label].item() / len(rows))
        suspects.append(Suspect(spelling, kind, *figures, verdict, reasons, theme.gap if splits else 0.0))
    return suspects


def _beside(theme: Suspect, shortcuts: Sequence[Suspect]) -> Suspect:
    """A theme is no question if most of its rows hold one of its own words that is a shortcut, as a planted one is."""
    own = [word.rows for word in shortcuts if word.word in theme_words(theme.word)]
    is_explained = own and 2 * np.isin(theme.rows, np.concatenate(own)).sum() > len(theme.rows)
    return theme._replace(splits=0.0) if is_explained and theme.verdict == "unsure" else theme


def _of_column(column: Column, scorer: Scorer, suspects: Sequence[Suspect]) -> Suspect:
    """A whole column. Its score, label and share are those of its most suspect value."""
    values = [suspect for suspect in suspects if suspect.word.startswith(f"column:{column.name}=")]
    score, label, share = (values[0].score, values[0].label, values[0].share) if values else (0.0, 0, 0.0)
    reasons = [f"It gives away {column.gives_away:.0%} of the label."]
    if column.revealed is None:
        reasons.append("Too few rows break the tie to show whether the texts reveal it.")
    elif column.may_show:
        reasons.append("The texts reveal it, so a model can follow it in place of the label.")
    else:
        reasons.append("Counting words hardly reveals it, so a model may not see it.")
    splits = column.gives_away if column.may_show and column.gives_away >= SPLITS else 0.0
    rows = np.arange(len(scorer.labels), dtype=np.int32)
    return Suspect(f"column:{column.name}", "column", score, label, rows, share, "unsure", reasons, splits)


def why_it_abstains(found: Audit) -> str:
    return (
        f"{found.surprising_share:.0%} of the common words lean more than their meaning explains, as they do when the"
        " labels are topics, so the score cannot tell a shortcut from a keyword"
    ) + ("" if found.has_names else "; names for the labels, in place of numbers, would help")


def why_no_themes(found: Audit) -> str:
    return f"themes were not looked for, so a source of rows would go unseen: {found.no_themes}"


def questions(suspects: Sequence[Suspect]) -> list[Suspect]:
    """The features that go far to decide the label, and that only the user can judge."""
    return [suspect for suspect in suspects if suspect.splits and suspect.verdict == "unsure"]
