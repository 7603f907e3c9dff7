"""What a classifier's predictions follow: themes, columns, and words that go with its mistakes.

No edit can take a source out of a text. So rows with the feature are compared with rows that lack it and have the
same true label.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nflkit import data
from nflkit.shortcuts.classifiers import Audited
from nflkit.shortcuts.data_audit import Audit, Suspect
from nflkit.shortcuts.features import MOST_GROUPS, column_values, parse_feature
from nflkit.shortcuts.model_audit import Reliance
from nflkit.shortcuts.sentence_encoder import sentence_encoder
from nflkit.shortcuts.themes import find_themes

_SAMPLE, _ROWS_OF_A_GROUP = 800, 40
_MOST_FEATURES, _MOST_WORDS, _FREQUENT = 12, 10, 2000
_CHARACTERS = 600


class Predictions:
    """The classifier's probabilities for whole rows, each computed when it is first needed."""

    def __init__(self, classifier: Audited, examples: Sequence[data.Example], found: Audit) -> None:
        self.classifier, self.examples, self.found = classifier, examples, found
        self.labels = np.array([example.label for example in examples])
        self.sample = np.array(data.sample(found.kept.tolist(), _SAMPLE, 0, "model audit"))
        self._known: dict[int, Tensor] = {}

    def of(self, rows: np.ndarray) -> Tensor:
        if new := [row for row in rows.tolist() if row not in self._known]:
            texts = [self.examples[row].text[:_CHARACTERS] for row in new]
            self._known |= zip(new, self.classifier.probabilities(texts), strict=True)
        return torch.stack([self._known[row] for row in rows.tolist()])

    def words_of_mistakes(self) -> list[Suspect]:
        """The words whose rows lean most to one prediction, beyond what their true labels explain."""
        residuals, labels = self.of(self.sample), self.labels[self.sample]
        for label in np.unique(labels):
            residuals[labels == label] -= residuals[labels == label].mean(0)
        words = sorted((s for s in self.found.suspects if s.kind == "word"), key=lambda s: -len(s.rows))[:_FREQUENT]
        leans, variance = [], residuals.var(0)
        for word in words:
            own = residuals[torch.from_numpy(np.isin(self.sample, word.rows))]
            z = (own.sum(0) / (max(1, len(own)) * variance + 1e-12).sqrt()).max().item()
            leans.append(z if len(own) >= 5 else 0.0)
        return [words[i] for i in np.argsort(leans)[::-1][:_MOST_WORDS] if leans[i] >= 3]

    def followed(self) -> list[Reliance]:
        """How far the predictions follow each theme and column of the data, and each theme of their own."""
        groups = [s for s in self.found.suspects if s.kind in ("theme", "column") and "=" not in s.word]
        groups = groups[:_MOST_FEATURES]
        listed = {suspect.word for suspect in groups}
        groups += [s for s in self._own_themes() + self._columns() if s.word not in listed][:_MOST_FEATURES]
        results = []
        for suspect in groups:
            feature = parse_feature(suspect.word)
            values = [np.array(part.holds(self.examples)) for part in feature.by_value(self.examples)]
            parts = [self._compare(suspect, held) for held in sorted(values, key=lambda held: -held.sum())[:5]]
            results += sorted(filter(None, parts), key=lambda part: -part.reliance)[:1]
        return results

    def _columns(self) -> list[Suspect]:
        """Every column with a few values. A model may follow one that says nothing of the label in these rows."""
        suspects = [s for s in self.found.suspects if s.kind == "column" and len(s.rows) >= _ROWS_OF_A_GROUP]
        names = {suspect.word.partition("=")[0]: suspect for suspect in reversed(suspects)}
        sizes = {name: len(set(column_values(self.examples, name.removeprefix("column:")))) for name in names}
        return [suspect._replace(word=name) for name, suspect in names.items() if sizes[name] <= MOST_GROUPS]

    def _own_themes(self) -> list[Suspect]:
        """The themes that split the predictions, which the labels of a balanced file would not show."""
        scorer, kept = self.found.scorer, self.found.kept
        if scorer is None or self.found.no_themes:
            return []
        predicted = np.full(len(kept), -1)
        predicted[kept.searchsorted(self.sample)] = self.of(self.sample).argmax(1).numpy()
        reasons = ["The model's predictions go with it. Only you can say whether the label means this."]
        themes = [theme.candidate for theme in find_themes(scorer, sentence_encoder(), predicted)]
        return [Suspect(theme.spelling, "theme", 0.0, 0, kept[theme.rows], 0.0, "unsure", reasons) for theme in themes]

    def _compare(self, suspect: Suspect, held: np.ndarray) -> Reliance | None:
        """The mean change from the rows without the feature to those with it, less two standard errors."""
        changes, variances = [], []
        for label in np.argsort(-np.bincount(self.labels))[:10]:
            sides = [np.flatnonzero((self.labels == label) & (held == side)) for side in (True, False)]
            if min(map(len, sides)) < 5:
                continue
            figures = []
            for rows in sides:  # the rows of the sample come first, as they are already known
                p = self.of(rows[np.argsort(~np.isin(rows, self.sample), kind="stable")][:_ROWS_OF_A_GROUP])
                figures.append(torch.stack([p.logit(eps=1e-9), p, (p == p.amax(1, keepdim=True)).double()], dim=1))
            changes.append(figures[0].mean(0) - figures[1].mean(0))  # [3, C]: log-odds, probability and predictions
            variances.append(sum(side[:, 0].var(0) / len(side) for side in figures))
        if not changes:
            return None
        log_odds, effect, flips = torch.stack(changes).mean(0)
        reliance = log_odds - 2 * torch.as_tensor(sum(variances)).sqrt() / len(changes)
        label = int(reliance.argmax())
        suspect = suspect._replace(rows=np.intersect1d(np.flatnonzero(held), self.found.kept).astype(np.int32))
        measured = (max(0.0, reliance[label].item()), effect[label].item(), max(0.0, flips[label].item()))
        return Reliance(suspect, [], label, *measured, [], {})
