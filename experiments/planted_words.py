"""Plant neutral words one at a time, and see how high the audit ranks each, beside two simpler rankings.

python experiments/planted_words.py --amazon train.csv --jigsaw train.csv

The audit's constants were chosen on the words of --tuning. No default word was tuned on the data
set that it is planted in.
"""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nflkit import cli, data, shortcuts, terminal, word_counts
from nflkit.embeddings import open_embeddings
from nflkit.errors import UserError
from nflkit.settings import DEFAULT_MODEL
from nflkit.sources import FileFormat, load_examples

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


def _simple_ranks(counts: word_counts.WordCounts, word: str) -> list[int]:
    """The word's rank by the size of its log-odds, and by a z-test, among the words in at least 5 rows."""
    p = word_counts.label_shares(counts)[1]
    figures = {}
    for other, count in counts.items():
        a, b = count.get(0, 0), count.get(1, 0)
        if a + b >= 5:
            lean = math.log((b + 1) / (a + 1) * (1 - p) / p)
            figures[other] = abs(lean), abs(b - p * (a + b)) / math.sqrt((a + b) * p * (1 - p))
    return [1 + sum(f[kind] > figures[word][kind] for f in figures.values()) for kind in (0, 1)]


def _is_about(suspect: shortcuts.Suspect, word: str) -> bool:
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
        print("data\tword\tshare\trows\tscore\taudit\tlog-odds\tz-test")
        for name, words in (_TUNING if args.tuning else _HELD_OUT).items():
            examples = load_examples(source, FileFormat(), 0).train if (source := getattr(args, name)) else []
            for i, word in enumerate(words.split()):
                for share in ranks:
                    kept = data.passes_filter(examples, [data.Plant(word, (i + 1) % 2, share)], 0)
                    planted = [e for e, keep in zip(examples, kept, strict=True) if keep]
                    counts = word_counts.count_words(planted)
                    if (rows := sum(counts.get(word, {}).values())) < _LEAST_ROWS:
                        continue
                    suspects = enumerate(shortcuts.audit(planted, ["0", "1"], embeddings).suspects, 1)
                    rank, found = next((r, s) for r, s in suspects if _is_about(s, word))
                    ranks[share].append([rank, *_simple_ranks(counts, word)])
                    print(name, word, share, rows, f"{found.score:.1f}", *ranks[share][-1], sep="\t", flush=True)
        summary = [(s, len(r), *(sum(x[kind] <= 10 for x in r) for kind in range(3))) for s, r in ranks.items()]
        print("\nin the top 10:\n" + terminal.table([("share", "words", "audit", "log-odds", "z-test"), *summary]))


if __name__ == "__main__":
    main()
