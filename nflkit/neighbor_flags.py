"""The flags of neighbors.py."""

import argparse
from pathlib import Path

from nflkit import cli
from nflkit.errors import UserError
from nflkit.reports import plots
from nflkit.settings import DEFAULT_MODEL


def make_parser(description: str | None) -> cli.Parser:
    parser = cli.Parser(description)
    add = parser.add_argument_group("task").add_mutually_exclusive_group(required=True).add_argument
    add("--token", **cli.MANY, metavar="WORD", help="show these words' neighbors")
    add("--detect", action="store_true", help="rank the suspect words of a --run")

    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="NAME|FOLDER", help=f"a pretrained model (default: {DEFAULT_MODEL})")
    add("--run", help="a run folder: compare its encoder with the one it started from")
    add("--reference", metavar="RUN", help="the run that judges polarity; best an ideal model (default: --run)")
    add("--k", type=int, metavar="N", help="neighbors of each word (default: 100, of which a table shows --top)")
    add("--min-count", type=int, default=5, metavar="N", help="--detect skips words in fewer rows (default: 5)")

    add = parser.add_argument_group("output").add_argument
    add("--top", type=int, metavar="N", help="how many suspects or table rows to show (default: 20, or a given --k)")
    add("--json", action="store_true", help="print JSON in place of tables")
    add("--plot", type=Path, metavar="FILE", help="draw the t-SNE of the words and their neighbors: .png, .pdf or .svg")
    return parser


def check(args: argparse.Namespace) -> None:
    for is_wrong, message in (
        (args.run and args.model, "a run brings its own model: give --model or --run, not both"),
        (args.detect and not args.run, "--detect needs --run: to find suspect words in a file, use audit.py"),
        (args.plot and args.detect, "--plot goes with --token, not with --detect"),
        (args.top is not None and args.top < 1, "--top must be 1 or more"),
    ):
        if is_wrong:
            raise UserError(message)
    if args.plot:
        plots.check_target(args.plot)
