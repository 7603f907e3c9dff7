"""What a classifier's predictions follow: themes, columns, sides, and words that go with its mistakes.

No edit can take a source out of a text. So rows with the feature are compared with rows that lack it and have the
same true label.
"""

from dataclasses import replace

import numpy as np
import torch

from nflkit.features.features import MOST_GROUPS, parse_feature
from nflkit.shortcuts.candidates import Suspect
from nflkit.shortcuts.data_audit import Audit
from nflkit.shortcuts.model_audit import Model, Reliance
from nflkit.shortcuts.reasons import Reason
from nflkit.shortcuts.themes import find_themes
from nflkit.thresholds import CLEAR, FEWEST_COMPARED, LIKELY

_ROWS_OF_A_GROUP, _MOST_FEATURES, _MOST_WORDS, _FREQUENT = 40, 24, 10, 2000


def words_of_mistakes(model: Model, found: Audit, sample: np.ndarray) -> list[Suspect]:
    """The words whose rows go most with one prediction, beyond what their true labels explain."""
    residuals, labels = model.of_rows(sample), model.labels[sample]
    for label in np.unique(labels):
        residuals[labels == label] -= residuals[labels == label].mean(0)
    z_scores = {}
    for word in sorted((s for s in found.suspects if s.kind == "word"), key=lambda s: -len(s.rows))[:_FREQUENT]:
        own = residuals[torch.from_numpy(np.isin(sample, word.rows))]
        if len(own) >= found.corpus.min_count:
            z_scores[word] = (own.sum(0) / (len(own) * residuals.var(0) + 1e-12).sqrt()).max().item()
    return [
        word for word in sorted(z_scores, key=lambda word: -z_scores[word])[:_MOST_WORDS] if z_scores[word] >= CLEAR
    ]


def followed(model: Model, found: Audit, sample: np.ndarray) -> list[Reliance]:
    """How far the predictions follow each theme, column and side of the data, and each theme of their own."""
    groups = {s.word: s for s in found.suspects if s.kind == "theme" or s.recall_alone is not None}
    # A model may follow a column or a theme that says nothing of the label in these rows.
    for name in dict.fromkeys(s.word.partition("=")[0] for s in found.suspects if s.kind == "column"):
        if len(set(parse_feature(name).values(model.rows))) <= MOST_GROUPS:
            groups.setdefault(name, Suspect(name, "column", np.arange(len(model.labels))))
    if found.encoder:
        predicted = np.full(len(model.labels), -1)
        predicted[sample] = model.of_rows(sample).argmax(1).numpy()
        for theme in find_themes(found.corpus, found.encoder, predicted):
            groups.setdefault(theme.word, replace(theme, reasons=[Reason.USER_DECIDES]))
    results = []
    for suspect in list(groups.values())[:_MOST_FEATURES]:
        values = sorted(parse_feature(suspect.word, found.sides).parts(model.rows).values(), key=sum, reverse=True)
        parts = filter(None, (_compare(model, suspect, np.array(held), sample) for held in values[:5]))
        results += sorted(parts, key=lambda part: -part.reliance)[:1]
    return results


def _compare(model: Model, suspect: Suspect, held: np.ndarray, sample: np.ndarray) -> Reliance | None:
    """The mean change from the rows without the feature to those with it, less two standard errors."""
    changes, variances = [], []
    for label in np.argsort(-np.bincount(model.labels))[:10]:
        sides = [np.flatnonzero((model.labels == label) & (held == side)) for side in (True, False)]
        if min(map(len, sides)) < FEWEST_COMPARED:
            continue
        measures = []
        for rows in sides:  # the rows of the sample come first, as they are already known
            p = model.of_rows(rows[np.argsort(~np.isin(rows, sample), kind="stable")][:_ROWS_OF_A_GROUP])
            measures.append(torch.stack([p.logit(eps=1e-9), p, (p == p.amax(1, keepdim=True)).double()], dim=1))
        changes.append(measures[0].mean(0) - measures[1].mean(0))  # [3, C]: log-odds, probability and predictions
        variances.append(sum(side[:, 0].var(0) / len(side) for side in measures))
    if not changes:
        return None
    log_odds, effect, flips = torch.stack(changes).mean(0)
    reliance = log_odds - LIKELY * torch.as_tensor(sum(variances)).sqrt() / len(changes)
    label = int(reliance.argmax())
    measured = (max(0.0, reliance[label].item()), effect[label].item(), max(0.0, flips[label].item()))
    return Reliance(replace(suspect, rows=np.flatnonzero(held)), label, *measured)
