"""What a run remembers of the rows that it learnt: counts of words, and hashes by which their relatives are found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nflkit.errors import UserError
from nflkit.files import checksum, read_metadata, read_tensors
from nflkit.rows.row import Fingerprint
from nflkit.rows.word_counts import WordCounts, label_totals
from nflkit.storage import records
from nflkit.storage.records import NamedCounts, Record, RowsRecord

FINGERPRINTS_FILE = "rows.safetensors"


@dataclass
class Memory:
    words: WordCounts = field(default_factory=dict)
    favoured: dict[str, list[str]] = field(default_factory=dict)  # the labels that each named feature went with
    label_rows: list[int] = field(default_factory=list)
    sides: list[WordCounts] = field(default_factory=list)  # for pairs, the tokens of the first texts and of the second
    fingerprints: Sequence[Fingerprint] = ()  # of every row that the run or its ancestors learnt
    knows_all_rows: bool = True
    production: dict[int, list[float]] = field(default_factory=dict)  # cross-validated logits, by a text's exact hash

    def files(self, labels: list[str]) -> dict[str, object]:
        """The content of words.json and of rows.json."""

        def named(counts: WordCounts) -> NamedCounts:
            return {word: {labels[label]: rows for label, rows in count.items()} for word, count in counts.items()}

        logits = {f"{text:016x}": values for text, values in self.production.items()}
        rows = RowsRecord(self.label_rows, self.knows_all_rows, [], [named(side) for side in self.sides], logits)
        return {"words.json": named(self.words), "rows.json": rows}


def read_memory(folder: Path, record: Record, written_format: int, has_fingerprints: bool) -> Memory:
    index = {label: i for i, label in enumerate(record.labels)}

    def numbered(named: NamedCounts) -> WordCounts:
        if unknown := sorted({label for count in named.values() for label in count} - index.keys()):
            raise UserError(
                f'{folder}/words.json has the label "{unknown[0]}", which run.json lacks: spell it the same'
            )
        return {word: {index[label]: rows for label, rows in count.items()} for word, count in named.items()}

    words = numbered(records.read(folder / "words.json", NamedCounts))
    if written_format < 4:  # the labels' shares of all words are the nearest thing to their shares of the rows
        totals = label_totals(words)
        return Memory(words, record.favoured, [totals[i] for i in index.values()], knows_all_rows=False)
    rows = records.read(folder / "rows.json", RowsRecord)
    prints = [Fingerprint(int(text, 16), int(text, 16)) for text in rows.texts]  # each is exact, or of a wording
    if has_fingerprints:
        prints += _read_fingerprints(folder / FINGERPRINTS_FILE)
    sides = [numbered(side) for side in rows.sides]
    logits = {int(text, 16): values for text, values in rows.production.items()}
    return Memory(words, record.favoured, rows.label_rows, sides, prints, rows.knows_all_rows, logits)


def as_tensors(prints: Sequence[Fingerprint]) -> dict[str, Tensor]:
    """The values of all rows end to end, with how many each row has."""
    trigrams = [some for one in prints for some in one.trigrams]
    arrays = {
        "hashes": np.array([h for one in prints for h in (one.exact, one.wording, *one.sides, *one.groups)], np.uint64),
        "sizes": np.array([(len(one.sides), len(one.groups)) for one in prints], np.int64).reshape(-1, 2),
        "trigrams": np.concatenate([np.zeros(0, np.uint32), *trigrams]),
        "trigram_counts": np.array([len(some) for some in trigrams], np.int64),
    }
    return {name: torch.from_numpy(array.view(f"i{array.itemsize}")) for name, array in arrays.items()}


def _read_fingerprints(path: Path) -> list[Fingerprint]:
    stored = read_tensors(path)
    if read_metadata(path).get("checksum") != checksum(stored):
        raise UserError(f"{path} is damaged, as its content does not match its checksum: restore it from a whole copy")
    hashes = iter(stored["hashes"].numpy().view(np.uint64).tolist())
    ends = stored["trigram_counts"].numpy().cumsum()
    trigrams = iter(np.split(stored["trigrams"].numpy().view(np.uint32).copy(), ends))
    prints = []
    for sides, groups in stored["sizes"].tolist():
        exact, wording, *rest = (next(hashes) for _ in range(2 + sides + groups))
        own_trigrams = tuple(next(trigrams) for _ in range(sides))
        prints.append(Fingerprint(exact, wording, tuple(rest[:sides]), own_trigrams, tuple(rest[sides:])))
    return prints
