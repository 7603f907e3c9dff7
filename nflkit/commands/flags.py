"""The flags that several commands share. The reference's train.py has those of the hyperparameters."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, get_args

from nflkit import train
from nflkit.encoder import DEFAULT_MODEL
from nflkit.recipe import DebiasMethod, methods
from nflkit.runtime import Runtime

# A flag that takes several values may also be repeated, and then all its values count.
MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}


class Parser(train.Parser):
    """--help shows the flags that most users need, which are added to the parser itself. --help-all adds the groups."""

    def __init__(self, description: str | None) -> None:
        super().__init__(description)
        self.add_argument("--help-all", action="store_true", help="show all flags")

    def parse_or_help(self, argv: Sequence[str] | None) -> argparse.Namespace:
        argv = sys.argv[1:] if argv is None else argv
        # Texts may stand between the flags. But in Python 3.11 that parsing loses the -- that ends the flags.
        args = self.parse_args(argv) if "--" in argv else self.parse_intermixed_args(argv)
        if args.help or args.help_all:
            print(self.format_help() if args.help_all else self._short_help(), end="")
            self.exit()
        return args

    def given(self, argv: Sequence[str] | None) -> dict[str, Any]:
        """The values of the flags, without those that are unset or turned off."""
        flags = vars(self.parse_or_help(argv)).items()
        return {
            name: value
            for name, value in flags
            if value not in (None, []) and (value is not False or name == "cuda_graphs")
        }

    def _short_help(self) -> str:
        self._action_groups = self._action_groups[:2]  # the positional arguments and the parser's own options
        return self.format_help()


def take_runtime(given: dict[str, Any]) -> Runtime:
    """The Runtime that these flags ask for. They are taken out of `given`."""
    return Runtime(given.pop("device", "auto"), given.pop("precision", "auto"), given.pop("cuda_graphs", None))


def add_reading(parser: Parser) -> None:
    about = "CSV, TSV, JSON, Parquet, .xlsx, any as .gz, or class folders.\nFor a later file, write FILE=NAME."
    add = parser.add_argument_group("files", about).add_argument
    add("--text-column", action="append", metavar="NAME", help="default: text or the like; repeat it to join some")
    add("--pair-column", action="append", metavar="NAME", help="the second text of a pair, or none")
    add("--label-column", action="append", metavar="NAME", help="default: label, sentiment, target or class")
    add("--labels-are-classes", action="store_true", help="take labels as written, even 3.10")
    add("--no-header", action="store_true", help="row 1 is data; columns go by number, from 1")
    add("--encoding", action="append", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")
    add("--group-column", action="append", metavar="NAME", help="rows with the same value belong together; or none")
    add("--split-column", metavar="NAME", help="its values say train, validation and test; or none")


def add_model_and_production(parser: Parser) -> None:
    add = parser.add_argument
    add("--production", **MANY, metavar="FILE", help="texts that the model will meet; those with a label teach it")
    add("--test", **MANY, metavar="FILE", help="default: the data's own test rows, else a fifth that is held out")
    add("--model", metavar="NAME|FOLDER", help=f"a pretrained encoder (default: {DEFAULT_MODEL})")


def add_shared(parser: Parser) -> None:
    """The further flags that train.py and compare.py both have."""
    add = parser.add_argument_group("rows").add_argument
    add(
        "--plant",
        **MANY,
        metavar="WORD=LABEL[:SHARE]",
        help="drop training rows until p(LABEL | WORD) is SHARE, by default 1; or none\n"
        "(default: the paper's words for a named data set, none for a file)",
    )
    add("--validation", **MANY, metavar="FILE", help="the rows that pick the best epoch (default: a tenth)")
    add("--watch", **MANY, metavar="FEATURE", help="test the groups of these words or features, without planting")
    add("--limit", type=int, metavar="N", help="at most N training and N test rows, drawn before planting")
    add_reading(parser)
    train.add_hyperparameter_flags(parser)
    add = parser.add_argument_group("more hyperparameters").add_argument
    add("--head", choices=["roberta", "linear"], help="RoBERTa's two layers, or a single one as in P-tuning v2")
    add("--class-weights", choices=["balanced"], help="make each class count the same, however rare it is")
    add("--first-epochs", type=int, metavar="N", help="jtt: the epochs of the first model")
    add("--upweight", type=int, metavar="N", help="jtt: how many times each of its errors counts")
    add("--gamma", type=float, metavar="X", help="afr: how sharply the hard rows are favoured")


def training_parser(description: str | None = None) -> Parser:
    parser = Parser(description)
    add = parser.add_argument
    add("--method", choices=methods(), metavar="METHOD", help=", ".join(methods()))
    add("--data", metavar="FILE|NAME", help="a labelled file; demo (the default) or reviews; amazon, jigsaw or sst2")
    add_model_and_production(parser)
    add("--from", dest="start", metavar="RUN|MODEL", help="take only the second stage, from a run or a classifier")
    add("--debias", **MANY, metavar="FEATURE", help="make these features useless, or with auto the audit's shortcuts")
    add("--out", metavar="FOLDER", help="for the run (default: out/METHOD, or the next free name)")
    add("--resume", action="store_true", help="go on from the run's saved state, or start it if it has none")

    add = parser.add_argument_group("the paper's experiment").add_argument
    add("--corpus", metavar="FOLDER", help="your own train.csv and test.csv, with the columns text,label")
    add("--unbiased", action="store_true", help="the ideal model: as many rows, with nothing planted")
    add("--run", help="dfr: the fine-tuned run, whose data are the default")
    add("--fraction", type=float, metavar="F", help="dfr: the share of the unbiased rows (default: 1)")
    add("--seed", type=int, metavar="N", help="decides the samples, the splits, the order and the dropout (default: 0)")
    add_shared(parser)
    parser.add_argument_group("debiasing").add_argument(
        "--debias-by",
        choices=get_args(DebiasMethod),
        help="edit       move the feature to random rows\nsubsample  draw rows so that no group favours a label\n"
        "expert     a product of experts\nreweight   weight the rows as subsample would draw them\n"
        "dro        group DRO\n(default: the first of the first three that suits the feature)",
    )
    return parser
