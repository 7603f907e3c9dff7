"""Train several systems with several seeds, and say which to use. Repeat a stopped command to go on.

python compare.py tickets.csv --test later.csv --report comparison.html
python compare.py tickets.csv --systems finetune jtt afr "finetune --debias column:site" --watch column:site
"""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

from nflkit import cli, flags
from nflkit.comparing.systems import SYSTEMS, compare_systems
from nflkit.settings import SEEDS
from nflkit.terminal import log


def make_parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    add = parser.add_argument
    add("data", metavar="FILE|NAME", help="a labelled file, or a data set that train.py knows")
    add(
        "--systems",
        **cli.MANY,
        metavar="SYSTEM",
        help="methods, each in quotes with any flags of its own; the first is the baseline\n"
        f"(default: {shlex.join(SYSTEMS)})",
    )
    add("--seeds", **cli.MANY, type=int, metavar="N", help=f"default: {' '.join(map(str, SEEDS))}")
    add("--report", type=Path, metavar="FILE.html", help="also write a page with charts and the worst mistakes")
    add("--json", action="store_true", help="print JSON in place of the tables")
    add("--out", metavar="FOLDER", help="for the runs (default: one in out/compare, named after the data and flags)")
    flags.add_shared(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    if unknown := parser.parse_known_args(argv)[1]:
        parser.error(
            f"unrecognized arguments: {' '.join(unknown)}: a system's own flags go inside its quotes,"
            ' as in --systems finetune "finetune --debias auto"'
        )
    given = parser.given(argv)
    with cli.as_script(parser):
        runtime, seeds = flags.take_runtime(given), given.pop("seeds", SEEDS)
        page, as_json, out, systems = (given.pop(name, None) for name in ("report", "json", "out", "systems"))
        comparison = compare_systems(given, systems, seeds, out, runtime, page)
        if as_json:
            log.info(" ".join(comparison.sentences()))
        print(json.dumps(comparison, indent=2) if as_json else comparison)
