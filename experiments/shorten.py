"""Cut a data set down to a part that two CPU cores can train on.

It keeps every row that holds --word, so that the word's groups stay large enough to measure, and
fills up with a seeded sample of the other rows of at most 40 words.
"""

import csv
import sys
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nflkit import cli, data
from nflkit.files import atomic
from nflkit.sources import FileFormat, load_examples


def write_rows(target: Path, examples: Sequence[data.Example], labels: Sequence[str]) -> None:
    with atomic(target) as path, path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((e.text, labels[e.label]) for e in examples)])


def shorten(source: str, target: Path, word: str, count: int, keep_long: bool) -> int:
    """Write the part, and return its number of rows."""
    dataset = load_examples(source, FileFormat(), seed=0)
    rows = list(zip(dataset.train, data.holds(word, dataset.train), strict=True))
    kept = [e for e, held in rows if held and (keep_long or len(e.text.split()) <= 40)]
    others = [e for e, held in rows if not held and len(e.text.split()) <= 40]
    kept += data.sample(others, max(0, count - len(kept)), 0, "shorten")
    write_rows(target, kept, dataset.labels)
    return len(kept)


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("source", help="the file to read")
    parser.add_argument("target", type=Path, help="the CSV file to write")
    parser.add_argument("--word", required=True, help="keep the rows that hold it")
    parser.add_argument("--rows", type=int, required=True, help="how many rows to keep in all")
    parser.add_argument("--keep-long", action="store_true", help="keep the word's rows whatever their length")
    args = parser.parse_args()
    with cli.as_script(parser):
        count = shorten(args.source, args.target, args.word, args.rows, args.keep_long)
        print(f"{args.target}: {count:,} rows")


if __name__ == "__main__":
    main()
