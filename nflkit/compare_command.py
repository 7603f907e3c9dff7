"""Train several systems with several seeds, and say which to use. Repeat a stopped command to go on.

python compare.py tickets.csv --test later.csv --report comparison.html
python compare.py tickets.csv --systems finetune jtt afr "finetune --debias column:site" --watch column:site
"""

import json
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

from nflkit import cli
from nflkit.comparing import SEEDS, SYSTEMS, compare_systems
from nflkit.errors import UserError
from nflkit.reports import pages
from nflkit.runtime import Runtime
from nflkit.train import add_shared_flags

_log = logging.getLogger("nfl")


def make_parser() -> cli.Parser:
    parser = cli.Parser(__doc__, less_memory="lower --batch-size or --max-length")
    add = parser.add_argument
    add("data", metavar="FILE|NAME", help="a labelled file, or a data set that train.py knows")
    add("--test", nargs="+", action="extend", metavar="FILE", help="default: the data set's own, else a seeded 20%%")
    add(
        "--systems",
        nargs="+",
        metavar="SYSTEM",
        help="methods, each in quotes with any flags of its own; the first is the baseline\n"
        f"(default: {shlex.join(SYSTEMS)})",
    )
    add("--seeds", nargs="+", type=int, default=SEEDS, metavar="N", help=f"default: {' '.join(map(str, SEEDS))}")
    add("--watch", nargs="+", metavar="FEATURE", help="the features that define groups (default: the audit's)")
    add("--report", type=Path, metavar="FILE.html", help="also write a page with charts and the worst mistakes")
    add("--json", action="store_true", help="print JSON in place of the tables")
    add("--out", metavar="FOLDER", help="for the runs (default: one in out/compare, named after the data and flags)")
    add_shared_flags(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args, unknown = parser.parse_known_args(argv)
    flags = {name: value for name, value in vars(args).items() if value is not None}
    with cli.as_script(parser):
        if unknown:
            raise UserError(
                f"unrecognized arguments: {' '.join(unknown)}: a system's own flags go inside its quotes,"
                ' as in --systems finetune "finetune --debias auto"'
            )
        runtime = Runtime(flags.pop("device"), flags.pop("precision"), flags.pop("cuda_graphs"))
        page, as_json, out = flags.pop("report", None), flags.pop("json"), flags.pop("out", None)
        if page:
            pages.check_target(page)
        rows = (flags.pop("data"), flags.pop("test", []), flags.pop("validation", None))
        comparison = compare_systems(*rows, flags.pop("systems", None), flags.pop("seeds"), flags, out, runtime)
        if as_json:
            _log.info(" ".join([*comparison.conclusion(), *comparison.verdict[1:]]))
        print(json.dumps(comparison, indent=2) if as_json else comparison)
        if page:
            comparison.write_report(page)
            _log.info(f"wrote {page}")
