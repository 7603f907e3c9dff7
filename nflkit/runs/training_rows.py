"""What a run remembers of its training rows, in words.json, in rows.json, and under `favoured` in run.json."""

from pathlib import Path
from typing import Any, NamedTuple

from nflkit.errors import UserError
from nflkit.runs import json_files
from nflkit.runs.word_counts import WordCounts


class Remembered(NamedTuple):
    words: WordCounts
    favoured: dict[str, list[str]]  # the labels that each planted, watched or cancelled feature went with
    label_rows: list[int]
    texts: list[str]  # their fingerprints
    sides: list[WordCounts]  # for pairs, the tokens of the first texts and of the second
    production: dict[str, list[float]]  # the cross-validated logits of each labelled production text, by fingerprint

    def files(self, labels: list[str]) -> dict[str, Any]:
        def named(counts: WordCounts) -> dict[str, dict[str, int]]:
            return {word: {labels[label]: rows for label, rows in count.items()} for word, count in counts.items()}

        rows = {"label_rows": self.label_rows, "texts": self.texts, "production": self.production}
        return {"words.json": named(self.words), "rows.json": rows | {"sides": [named(side) for side in self.sides]}}

    @classmethod
    def read(cls, folder: str | Path) -> "Remembered":
        record, words, rows = (json_files.read(Path(folder), name) for name in ("run.json", "words.json", "rows.json"))
        index = {label: i for i, label in enumerate(record["labels"])}

        def numbered(named: dict[str, dict[str, int]]) -> WordCounts:
            if unknown := sorted({label for count in named.values() for label in count} - index.keys()):
                raise UserError(
                    f'{folder}/words.json has the label "{unknown[0]}", which run.json lacks: spell it the same'
                )
            return {word: {index[label]: n for label, n in count.items()} for word, count in named.items()}

        sides = [numbered(side) for side in rows["sides"]]
        return cls(numbered(words), record["favoured"], rows["label_rows"], rows["texts"], sides, rows["production"])
