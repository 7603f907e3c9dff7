"""Plant neutral words one at a time, and see how high the audit ranks each, beside two simpler rankings.

python experiments/planted_words.py --amazon train.csv --jigsaw train.csv

The audit's constants were chosen on the words of --tuning. No default word was tuned on the data
set that it is planted in.
"""

import math
import sys
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nflkit import cli, data, terminal
from nflkit.errors import UserError
from nflkit.models.embeddings import open_embeddings
from nflkit.settings import DEFAULT_MODEL
from nflkit.shortcuts import data_audit
from nflkit.tables.datasets import FileFormat, load_examples

# Topical nouns, sorted by frequency and dealt in turn to the two lists. Labels alternate, 1 first.
_TUNING = {
    "amazon": "time product cd song music price dvd page version game picture video novel family box daughter"
    " christmas color water tv car war phone guitar",
    "jigsaw": "time government comment world day man work job article life",
}
_HELD_OUT = {
    "amazon": "year story day character album author film series world friend man band kids size history school"
    " house chapter computer husband toy camera battery hair",
    "jigsaw": "year state money country president canada law tax news point vote public party",
}
_LEAST_ROWS = 100


def _simple_ranks(suspects: Sequence[data_audit.Suspect], planted: data_audit.Suspect) -> list[int]:
    """The planted word's rank among the words by the size of its log-odds, and by a z-test."""
    counts = {}  # each word's rows under the labels 0 and 1
    for suspect in (s for s in suspects if s.kind == "word" or s is planted):
        favouring = round(suspect.share * len(suspect.rows))
        b = favouring if suspect.label == 1 else len(suspect.rows) - favouring
        counts[suspect.word] = len(suspect.rows) - b, b
    p = sum(b for _, b in counts.values()) / sum(map(sum, counts.values()))
    figures = {
        word: (abs(math.log((b + 1) / (a + 1) * (1 - p) / p)), abs(b - p * (a + b)) / math.sqrt((a + b) * p * (1 - p)))
        for word, (a, b) in counts.items()
    }
    return [1 + sum(f[kind] > figures[planted.word][kind] for f in figures.values()) for kind in (0, 1)]


def _is_about(suspect: data_audit.Suspect, word: str) -> bool:
    return suspect.word.lower().rstrip("s") == word.rstrip("s")


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    for name in _HELD_OUT:
        parser.add_argument(f"--{name}", metavar="FILE", help=f"a training file, or {name} to download it")
    parser.add_argument("--tuning", action="store_true", help="use the words that the audit was tuned on")
    args = parser.parse_args(argv)
    with cli.as_script(parser):
        if not (args.amazon or args.jigsaw):
            raise UserError("give --amazon FILE, --jigsaw FILE or both")
        embeddings = open_embeddings(DEFAULT_MODEL)
        ranks: dict[float, list[list[int]]] = {1: [], 0.9: []}
        print("data\tword\tshare\trows\tscore\tverdict\taudit\tlog-odds\tz-test")
        for name, words in (_TUNING if args.tuning else _HELD_OUT).items():
            examples = load_examples(source, FileFormat(), 0).train if (source := getattr(args, name)) else []
            for i, word in enumerate(words.split()):
                holding = sum(data.holds(word, examples))
                for share in ranks:
                    kept = data.passes_filter(examples, [data.Plant(word, (i + 1) % 2, share)], 0)
                    if (rows := holding - kept.count(False)) < _LEAST_ROWS:
                        continue
                    suspects = data_audit.audit(list(compress(examples, kept)), ["0", "1"], embeddings).suspects
                    rank, found = next((r, s) for r, s in enumerate(suspects, 1) if _is_about(s, word))
                    ranks[share].append([rank, *_simple_ranks(suspects, found)])
                    figures = (rows, f"{found.score:.1f}", found.verdict, *ranks[share][-1])
                    print(name, word, share, *figures, sep="\t", flush=True)
        summary = [(s, len(r), *(sum(x[kind] <= 10 for x in r) for kind in range(3))) for s, r in ranks.items()]
        print("\nin the top 10:\n" + terminal.table([("share", "words", "audit", "log-odds", "z-test"), *summary]))


if __name__ == "__main__":
    main()
