"""Find the shortcuts in labelled texts, with no training, and those that a classifier relies on.

python audit.py tickets.csv --report audit.html
python audit.py tickets.csv --run out/finetune
python audit.py reviews.csv --classifier distilbert/distilbert-base-uncased-finetuned-sst-2-english
"""

from collections.abc import Sequence
from pathlib import Path

from nflkit import auditing, cli
from nflkit.settings import DEFAULT_MODEL


def make_parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    add = parser.add_argument
    add("data", metavar="FILE|NAME", help="a labelled file, or a data set that train.py knows")
    audited = parser.add_mutually_exclusive_group().add_argument
    audited("--run", help="also measure what this run relies on")
    audited("--classifier", metavar="NAME|FOLDER", help="the same for any text classifier that transformers loads")
    add("--model", metavar="NAME|FOLDER", help=f"whose embeddings say what a word means (default: {DEFAULT_MODEL})")
    add("--plant", nargs="+", metavar="WORD=LABEL[:SHARE]", help="plant words first, as train.py does")
    add("--seed", type=int, default=0, metavar="N", help="decides which rows are drawn and planted (default: 0)")
    add("--min-count", type=int, default=5, metavar="N", help="skip features in fewer rows (default: 5)")
    add("--top", type=int, default=20, metavar="N", help="how many suspects to show (default: 20)")
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--report", type=Path, metavar="FILE.html", help="also write a page that shows each feature in your rows")
    parser.add_file_flags()
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_args(argv)
    with cli.as_script(parser):
        auditing.run_command(args)


if __name__ == "__main__":
    main()
