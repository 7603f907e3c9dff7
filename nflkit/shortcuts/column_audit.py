"""Features that give every row a value: whole columns, and the sides and the overlap of pairs.

Any of them may rightly decide the label, as a product does a ticket's team. So they are questions, never shortcuts.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from nflkit.features.bayes import Bayes
from nflkit.features.expert import cross_validated
from nflkit.features.features import MOST_GROUPS, Feature, Side, parse_feature
from nflkit.intervals import Z, mean_recall, mean_recall_interval, recalls
from nflkit.rows.row import column_values
from nflkit.rows.word_counts import count_bags
from nflkit.shortcuts import meaning
from nflkit.shortcuts.candidates import Corpus, Suspect
from nflkit.shortcuts.reasons import Reason
from nflkit.tables.labels import label_key
from nflkit.thresholds import COLUMN_GAIN, ENOUGH_ROWS, REVEALED


def _alone(feature: Feature, kind: str, corpus: Corpus) -> tuple[Suspect, float]:
    """With how far it gets a model by itself. Also by how much that is surely more than chance."""
    truth, chance = corpus.labels.tolist(), 1 / len(corpus.label_rows)
    predictions = cross_validated([feature], corpus.rows, len(corpus.label_rows))
    recall = mean_recall(truth, predictions)
    low, _ = mean_recall_interval(recalls(truth, predictions).values())
    parts = feature.parts(corpus.rows).items()
    leading = max((corpus.suspect(name, kind, np.flatnonzero(held)) for name, held in parts), key=lambda s: s.strength)
    suspect = replace(leading, word=feature.spelling, recall_alone=recall, leading_value=leading.word)
    suspect.score = (recall - chance) / max(1e-9, recall - low) * Z  # in standard errors
    suspect.reasons = [Reason.RECALL_ALONE, Reason.ROWS_OF_VALUE]
    return suspect, low - chance


def audit_columns(corpus: Corpus, label_names: Sequence[str]) -> tuple[list[Suspect], list[str]]:
    """The columns that say something of the label, and the names of those that only restate it."""
    found, restating, label_keys = [], [], {label_key(name) for name in label_names}
    for name in dict.fromkeys(name for example in corpus.rows for name in example.columns):
        values = [value or "" for value in column_values(corpus.rows, name)]
        count = Counter(values)
        if "=" in name or not name.isprintable() or not 2 <= len(count) <= MOST_GROUPS:
            continue
        suspect, gain = _alone(parse_feature(f"column:{name}"), "column", corpus)
        if gain < COLUMN_GAIN:
            continue
        revealed = _revealed(values, corpus)
        # Stars, scores and counts of votes are numbers that the texts reveal no further than they reveal the label.
        # A code for each label could as well be a source, so it is not set aside.
        is_vote = 2 * sum(rows for value, rows in count.items() if label_key(value) in label_keys) > len(values)
        is_number = all(re.fullmatch(r"[-+\d.,e%]*", value) for value in count)
        if not revealed and (is_vote or (is_number and (len(count) > len(label_names) or revealed is not None))):
            restating.append(name)
            continue
        suspect.asks = revealed is not False
        reasons = {None: Reason.FEW_COUNTEREXAMPLES, True: Reason.REVEALED, False: Reason.NOT_REVEALED}
        suspect.reasons.append(reasons[revealed])
        found.append(suspect)
    return found, restating


def _revealed(values: Sequence[str], corpus: Corpus) -> bool | None:
    """Whether naive Bayes tells a label's usual value from its others. None if no label has enough of both."""
    truth: list[int] = []
    predictions: list[int] = []
    for label in range(len(corpus.label_rows)):
        rows = np.flatnonzero(corpus.labels == label).tolist()
        usual = Counter(values[row] for row in rows).most_common(1)[0][0]
        is_usual = [int(value == usual) for value in values]
        if sum(1 - is_usual[row] for row in rows) * len(corpus.label_rows) >= ENOUGH_ROWS and label < 10:
            logits = Bayes(count_bags(map(set, corpus.tokens), is_usual), 2, corpus.tokens, is_usual).logits()[rows]
            evidence, own = (logits[:, 1] - logits[:, 0]).numpy(), np.array(is_usual)[rows]
            border = (np.median(evidence[own == 0]) + np.median(evidence[own == 1])) / 2
            truth, predictions = truth + own.tolist(), predictions + (evidence > border).tolist()
    return mean_recall(truth, predictions) >= REVEALED if truth else None


def audit_pairs(corpus: Corpus, sides: Sequence[Side]) -> list[Suspect]:
    """What each side says alone, with the words that say it, and what the overlap says."""
    found = []
    for spelling in [*(f"side:{side.name}" for side in sides), "pair:overlap"] if sides else []:
        feature = parse_feature(spelling, sides)
        suspect, gain = _alone(feature, "side" if feature.side else "overlap", corpus)
        suspect.asks = gain > 0
        words = {w: count for w, count in feature.side.counts.items() if w[0].isalnum()} if feature.side else {}
        if words and suspect.asks:
            counts = torch.tensor(
                [[count.get(c, 0) for c in range(len(corpus.label_rows))] for count in words.values()]
            )
            z = meaning.z_scores(counts, counts.sum(0) / counts.sum()).amax(1)
            suspect.tokens = tuple([*words][i] for i in z.argsort(descending=True, stable=True)[:5].tolist())
        found.append(suspect)
    return found
